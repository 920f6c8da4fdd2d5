"""Which samples training leaves out, and edits of their tags. No shard is rewritten, so any round can be undone."""

import json
import logging
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from pydantic import Field, NonNegativeInt, SerializerFunctionWrapHandler, model_serializer

from anigen.runtime.errors import UserError, check_format
from anigen.runtime.files import write_text
from anigen.runtime.settings import Settings, counted

log = logging.getLogger(__name__)

FORMAT = 2  # 1 has only rounds that exclude, and is still written for those
EXCLUSIONS = "exclusions.json"


Places = dict[str, NonNegativeInt]  # each key, with its place in the index at the time


class Round(Settings):
    how: str
    ranking: str | None = None  # the id of the one that it applied
    samples: Places = Field(default_factory=dict)  # those that it excludes
    kept: Places = Field(default_factory=dict)  # those that it brings back, and spares from later rankings
    tagged: Places = Field(default_factory=dict)  # those that lose the tags in `remove`, and gain those in `add`
    add: tuple[str, ...] = ()
    remove: tuple[str, ...] = ()

    @model_serializer(mode="wrap")
    def _stored(self, dump: SerializerFunctionWrapHandler) -> dict[str, object]:
        """A round that only excludes is stored as in version 1, in checkpoints too."""
        return {name: value for name, value in dump(self).items() if value or name in ("how", "ranking", "samples")}

    def edited(self, tags: Iterable[str]) -> list[str]:
        return list(dict.fromkeys([*(tag for tag in tags if tag not in self.remove), *self.add]))


def keys_of(rounds: Sequence[Round]) -> dict[str, int]:
    """The excluded samples. The latest decision about each holds."""
    gone: dict[str, int] = {}
    for each in rounds:
        gone |= each.samples
        for key in each.kept:
            gone.pop(key, None)
    return gone


def spared(rounds: Sequence[Round]) -> set[str]:
    """The keys that were brought back, and have not been excluded since."""
    return {key for each in rounds for key in each.kept} - keys_of(rounds).keys()


def warn_of_lost(rounds: list[Round], lost: Mapping[str, str]) -> None:
    """`lost` gives the source of each key that has left the dataset."""
    tagged = [key for each in rounds for key in each.tagged]
    for decided, what, remedy in (
        (keys_of(rounds), "Pruning", "is not excluded: rank and prune again"),
        (tagged, "Edits of tags", "has the source's tags: retag it"),
    ):
        keys = {key.partition(".")[0] for key in decided}  # a clip's drawings add their numbers
        if sources := [source for key, source in lost.items() if key in keys]:
            log.warning(
                f"{what} could not be carried over for {counted(len(sources), 'sample')} that changed or left, such as "
                f"that of {sources[0]}. What took their place {remedy}."
            )


def read(folder: Path) -> list[Round]:
    if not (path := folder / EXCLUSIONS).is_file():
        return []
    try:
        values = json.loads(path.read_bytes())
        if values["format"] != 1:
            check_format(values["format"], FORMAT, path)
        return [Round.parse(each, f"{path}: ") for each in values["rounds"]]
    except (KeyError, TypeError, ValueError):
        raise UserError(f"{path} is damaged. Restore it, or delete it to undo all pruning.") from None


def write(folder: Path, rounds: list[Round]) -> None:
    version = FORMAT if any(each.kept or each.tagged for each in rounds) else 1
    stored = [each.model_dump() for each in rounds]
    write_text(folder / EXCLUSIONS, json.dumps({"format": version, "rounds": stored}, indent=1))
