"""Tags: one spelling for each, and the vocabulary that a model knows."""

import difflib
import functools
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from anigen.runtime.errors import UserError

_INVISIBLE = re.compile("[\x00-\x08\x0e-\x1f\x7f\u200b\ufeff\ud800-\udfff]")
remembered = functools.lru_cache(maxsize=2**15)  # for work on one tag: a few thousand make up most of any dataset


@remembered
def normalise(tag: str) -> str:
    """`Blue_Hair` and `blue  hair` are `blue hair`. Emoticons such as `^_^` keep their underscore."""
    while (simpler := _simplified(tag)) != tag:  # one pass can leave work for another, as when an invisible letter goes
        tag = simpler
    return tag


def _simplified(tag: str) -> str:
    tag = unicodedata.normalize("NFKC", tag).lower().replace("\\(", "(").replace("\\)", ")")
    tag = _INVISIBLE.sub("", tag).replace("’", "'").strip()
    if len(tag) > 3 and any(character.isalnum() for character in tag):
        tag = tag.replace("_", " ")
    return " ".join(tag.split()).replace("; ", ";")  # which would part it in a prompt


def split(text: str) -> list[str]:
    """The tags of a caption or a prompt: parted by commas or lines or, as Danbooru writes them, by spaces."""
    parts = re.split("[,，、､\t\r\n]|; ", text.strip())
    if len(parts) == 1 and "_" in text:
        parts = text.split()
    return unique(parts)


def unique(tags: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(filter(None, map(normalise, tags))))


class Vocabulary:
    """The tags that a model knows, in the order of its inputs, and how many pictures taught it each."""

    def __init__(self, counts: Mapping[str, int]) -> None:
        self.counts = dict(counts)
        self.ids = {tag: i for i, tag in enumerate(counts)}

    def __len__(self) -> int:
        return len(self.ids)

    def extended(self, counts: Mapping[str, int], limit: int) -> "Vocabulary":
        """Append the `limit` commonest of `counts`, where they are new. Known tags keep their places."""
        commonest = sorted(counts, key=lambda tag: (-counts[tag], tag))[:limit]
        return Vocabulary({tag: self.counts.get(tag, 0) + counts.get(tag, 0) for tag in [*self.ids, *commonest]})

    def parse(self, prompt: str) -> list[str]:
        """The prompt's tags. An unknown one is an error, since dropping it would draw something else."""
        tags = [normalise(prompt)] if normalise(prompt) in self.ids else split(prompt)
        if tags and not self:
            raise UserError(f'This model was trained without tags, so it cannot draw "{prompt}". Leave that out.')
        if unknown := [self._complaint(tag) for tag in tags if tag not in self.ids]:
            raise UserError("\n".join([*unknown, "Separate tags with commas; `anigen tags run=RUN` lists them."]))
        return tags

    def _complaint(self, tag: str) -> str:
        nearest = difflib.get_close_matches(tag, self.ids, n=3, cutoff=0)
        return f'Unknown tag "{tag}". The nearest known: {", ".join(nearest)}.'

    def encode(self, tag_lists: Sequence[Iterable[str]]) -> NDArray[np.uint8]:
        """Multi-hot rows, (len(tag_lists), len(self)). Tags outside the vocabulary are left out."""
        rows = np.zeros((len(tag_lists), len(self)), np.uint8)
        for row, tags in zip(rows, tag_lists, strict=True):
            row[[self.ids[tag] for tag in tags if tag in self.ids]] = 1
        return rows
