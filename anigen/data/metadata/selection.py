"""Which pictures to take, by what their metadata says."""

from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from anigen.data.metadata import tags
from anigen.data.metadata.posts import Post
from anigen.runtime.settings import Settings, UserPath

Rating = Literal["safe", "sensitive", "questionable", "explicit", "unrated"]


def _tag_list(value: object) -> object:
    """Text with commas and a list give the same tags, so a dataset that one made is continued with the other."""
    if isinstance(value, str):
        return sorted(tags.split(value.strip("[]")))
    return sorted(tags.unique(map(str, value))) if isinstance(value, list | tuple | set | frozenset) else value


_split = BeforeValidator(_tag_list)
Tags = Annotated[tuple[str, ...], _split]

# What lets in the pictures that each rule rejects.
OVERRIDES = {
    "rated sensitive": "s_means=safe if the metadata was exported before mid-2022, or ratings=safe,sensitive",
    "rated questionable": "ratings=",
    "rated explicit": "ratings=",
    "unrated": "metadata= that covers them, or ratings=safe,unrated",
    "not solo": "solo=false",
    "lacks a required tag": "require=",
    "has a banned tag": "ban=",
    "low score": "min_score=",
}


class Selection(Settings):
    """Which pictures to take, by the ratings and tags in dumps, sidecars, captions and tables."""

    metadata: UserPath | None = None
    """Posts beyond those in the source: a file, a folder or an archive."""
    ratings: Annotated[tuple[Rating, ...], _split, Field(min_length=1)] = ("safe",)
    """Those to keep, of safe, sensitive, questionable, explicit and unrated."""
    s_means: Literal["safe", "sensitive"] | None = None
    """The rating s: safe (exports before mid-2022) or sensitive; by default decided for each export, and logged."""
    solo: bool = False
    """Keep only posts tagged solo."""
    require: Tags = ()
    """Tags that a picture must all have, parted by commas."""
    ban: Tags = ()
    """Tags that it may not have."""
    min_score: int | None = None
    """The least score of a picture's post."""
    folder_tags: bool | None = None
    """Tag each picture with its folder's name; by default only untagged ones in 10_name/ or train/name/."""

    def rules(self) -> dict[str, object]:
        """Those that differ from the defaults, as a dataset records them."""
        return self.model_dump(mode="json", include=set(Selection.model_fields) - {"metadata"}, exclude_defaults=True)

    def reason_to_reject(self, tags: Sequence[str], post: Post | None, rating: str | None) -> str | None:
        """`rating` is None where the picture has none, and needs none."""
        if rating and rating not in self.ratings:
            return rating if rating == "unrated" else f"rated {rating}"
        if self.require or self.ban:  # a sentence's clauses count too
            tags = [clause for tag in tags for clause in (tag, *tag.rstrip(".").split(", "))]
        if self.solo and post and "solo" not in tags:
            return "not solo"
        if missing := [tag for tag in self.require if tag not in tags]:
            return f"lacks a required tag: {missing[0]}"
        if banned := [tag for tag in self.ban if tag in tags]:
            return f"has a banned tag: {banned[0]}"
        if self.min_score is not None and (post is None or post.score is None or post.score < self.min_score):
            return f"low score: {post.score if post and post.score is not None else 'none is known'}"
        return None
