"""Adding and removing tags by hand."""

import difflib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import model_validator

from anigen.data.loading.opening import open_dataset
from anigen.data.store.exclusions import Round
from anigen.runtime.errors import UserError
from anigen.runtime.settings import AnyPath, Settings, UserPath, takes
from data_prep.pruning import deciding
from data_prep.pruning.deciding import Decisions, Tags


class Retag(Settings):
    data: UserPath
    """A dataset's folder."""
    add: Tags = ()
    """Tags to add, parted by commas."""
    remove: Tags = ()
    """Tags to remove."""
    list: Annotated[Decisions, deciding.listed_keys("keep")] | None = None
    """Decisions from a page of `find` or `rank`: only those marked keep are edited. By default all samples are."""
    having: Tags = ()
    """Edit only the samples that have all these tags."""

    @model_validator(mode="after")
    def _check_edit(self) -> Self:
        if not self.add and not self.remove:
            raise ValueError("Give the tags to change, with add= or remove=")
        if both := set(self.add) & set(self.remove):
            raise ValueError(f'"{min(both)}" is in add= and in remove=. Leave it out of one')
        return self


@dataclass(frozen=True)
class RetagResult:
    path: Path
    """The dataset's folder."""
    changed: dict[str, list[str]] = field(repr=False)
    """The tags that each sample now has, by key, where they changed."""


@takes(Retag)
def retag(data: AnyPath, **settings: Any) -> RetagResult:
    """Edit the tags that training sees. It is a round, as `prune` makes them, so it can be undone.

    `list` may also be a list of keys.
    """
    parsed = Retag.parse({"data": data, **settings})
    with deciding.changing(parsed.data) as rounds:
        dataset = open_dataset(str(parsed.data))
        if unknown := [tag for tag in parsed.having if tag not in dataset.index.tag_names]:
            nearest = difflib.get_close_matches(unknown[0], dataset.index.tag_names, n=3, cutoff=0)
            raise UserError(f'No sample has the tag "{unknown[0]}". The nearest: {", ".join(nearest) or "none"}.')
        if parsed.list is None:
            samples, how = dict(zip(dataset.keys(every := range(len(dataset))), every, strict=True)), "by their tags"
        else:
            decisions, how = deciding.read(parsed.list)
            samples = deciding.samples_of(dataset, [key for key, drop in decisions.items() if not drop], parsed.list)
        edit, changed = Round(how=how, add=parsed.add, remove=parsed.remove), {}
        for key, i in samples.items():
            if set(parsed.having) <= set(tags := dataset.index.tags(i)) and (edited := edit.edited(tags)) != tags:
                changed[key] = edited
        if changed:
            rounds.append(edit.model_copy(update={"tagged": {key: samples[key] for key in changed}}))
    return RetagResult(parsed.data, changed)
