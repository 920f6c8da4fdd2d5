"""The samples that training leaves out. Shards are never rewritten for it, so any round can be undone."""

import json
from pathlib import Path

from pydantic import NonNegativeInt

from anigen.errors import UserError, check_format
from anigen.files import write_text
from anigen.settings import Settings

FORMAT = 1
EXCLUSIONS = "exclusions.json"


class Round(Settings):
    how: str
    ranking: str | None = None  # the id of the one that it applied
    samples: dict[str, NonNegativeInt]  # each key, with its place in the index at the time


def keys_of(rounds: list[Round]) -> dict[str, int]:
    return {key: place for each in rounds for key, place in each.samples.items()}


def read(folder: Path) -> list[Round]:
    if not (path := folder / EXCLUSIONS).is_file():
        return []
    try:
        values = json.loads(path.read_bytes())
        check_format(values["format"], FORMAT, path)
        return [Round.parse(each, f"{path}: ") for each in values["rounds"]]
    except (KeyError, TypeError, ValueError):
        raise UserError(f"{path} is damaged. Restore it, or delete it to undo all pruning.") from None


def write(folder: Path, rounds: list[Round]) -> None:
    write_text(
        folder / EXCLUSIONS, json.dumps({"format": FORMAT, "rounds": [r.model_dump() for r in rounds]}, indent=1)
    )
