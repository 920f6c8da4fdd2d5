"""What `prune`, `retag` and `find` share: lists of decisions, and changing a dataset's rounds."""

import contextlib
import os
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator

from anigen.data.loading import rankings
from anigen.data.loading.dataset import Dataset
from anigen.data.metadata import tags
from anigen.data.store import exclusions, shards
from anigen.data.store.exclusions import Round
from anigen.data.store.shards import Manifest
from anigen.runtime.errors import UserError
from anigen.runtime.files import check_ours, locked, user_path
from anigen.runtime.settings import counted

Decision = Literal["drop", "keep"]
Decisions = Path | dict[str, Decision]


def _tags(value: object) -> object:
    """Commas part tags, and nothing else does: hatsune_miku is one."""
    parts = value if isinstance(value, list | tuple) else [] if value is None else [value]
    return tags.unique(tag for part in parts for tag in str(part).split(","))


Tags = Annotated[tuple[str, ...], BeforeValidator(_tags)]


def listed_keys(decision: Decision) -> BeforeValidator:
    """For `Decisions`: a list of keys gives them all that decision. Anything but that or a mapping is a file."""

    def validate(value: object) -> object:
        if isinstance(value, list | tuple | set | frozenset):
            value = dict.fromkeys(value, decision)
        if isinstance(value, Mapping):
            if wrong := [each for each in value.values() if each not in ("drop", "keep")]:
                raise ValueError(f"a decision is drop or keep, not {wrong[0]!r}")
            return {str(key): each for key, each in value.items()}
        if not value or not isinstance(value, str | os.PathLike):
            raise ValueError("give a file of decisions, or a list of keys")
        return user_path(value)

    return BeforeValidator(validate)


def read(listed: Decisions) -> tuple[dict[str, bool], str]:
    """Whether to drop each key, and a round's `how`."""
    if isinstance(listed, Path):
        return rankings.read_decisions(listed), f"from {listed.name}"
    return {key: decision == "drop" for key, decision in listed.items()}, "from a list"


def samples_of(dataset: Dataset, keys: Collection[str], listed: Decisions | None) -> dict[str, int]:
    """Each key's sample. `listed` is where they came from."""
    found = dataset.find(dict.fromkeys(keys, 0))
    if unknown := [key for key in keys if key not in found]:
        where = listed if isinstance(listed, Path) else "list="
        raise UserError(
            f"{len(unknown):,} keys in {where}, such as {unknown[0]}, are not in {dataset.name}. "
            "It is for another dataset, or a spreadsheet has changed them. Nothing was changed."
        )
    return found


def manifest_of(folder: Path) -> Manifest:
    if not (manifest := Manifest.read(folder)):
        raise UserError(f"{folder} is not a dataset. Make one with `pack` or `crop`, and name its folder.")
    return manifest


@contextlib.contextmanager
def changing(folder: Path) -> Iterator[list[Round]]:
    """The dataset's rounds, under its lock. They are saved if the block changes the list."""
    manifest_of(folder)
    with locked(folder):
        shards.recover(folder)
        check_ours(folder / exclusions.EXCLUSIONS, Path.is_file, "data")  # reading it shows the rest
        before = exclusions.read(folder)
        yield (rounds := list(before))
        if rounds != before:
            exclusions.write(folder, rounds)


def summary(one: Round) -> str:
    """What the round does, such as "excludes 3 samples and brings back 1 sample"."""
    edits = ", ".join([*(f"+{tag}" for tag in one.add), *(f"-{tag}" for tag in one.remove)])
    parts = {"excludes": one.samples, "brings back": one.kept, "retags": one.tagged}
    done = " and ".join(f"{verb} {counted(len(keys), 'sample')}" for verb, keys in parts.items() if keys)
    return f"{done} ({edits})" if edits else done
