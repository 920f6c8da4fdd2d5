"""The JSON that a dataset holds. docs/formats.md describes each field."""

from collections.abc import Sequence
from typing import Literal, TypedDict

from pydantic import JsonValue


class SampleRecord(TypedDict, total=False):
    """A sample's JSON. Every sample has `source` and `tags`."""

    source: str
    tags: list[str]
    model_tags: list[str]
    original_size: Sequence[int]
    # From a post.
    post_id: int | None
    rating: str
    characters: list[str]
    # Of a crop. A clip of footage has `crop` too.
    box: Sequence[float]
    crop: Sequence[float]
    score: float
    faces: Sequence[Sequence[float]]
    hands: Sequence[Sequence[float]]
    upscaler: str | None
    frame: int  # of a video
    # Of a clip.
    start: int
    end: int
    holds: list[int]
    seconds: list[float]
    split: str
    scene: int


class DetectorRecipe(TypedDict):
    name: str
    classes: list[str]
    threshold: float | None
    weights: list[str]  # each model's identity


class TaggerRecipe(TypedDict):
    weights: str
    thresholds: list[float]  # for general tags, and for characters


class Recipe(TypedDict, total=False):
    """A manifest's `settings`: what decided the samples. It names models by their contents, and holds no path."""

    format: Literal["png", "jpg"] | None
    duplicates: bool
    tagger: TaggerRecipe
    compacted: str  # of a copy without its excluded samples: a hash of the original and of those
    # Of `pack` and `crop`. A rule of selection is recorded only where it is not the default.
    fit: str
    tags: str | None
    columns: str
    ratings: list[str]
    s_means: str | None
    solo: bool
    require: list[str]
    ban: list[str]
    min_score: int | None
    # Of `crop`.
    crop: dict[str, JsonValue]
    detector: DetectorRecipe
    per_character: int | None
    per_scene: int
    upscaler: str | None
    # Of `clips`.
    clips: str
    resolution: int | None
    frames: int
    held: float
    cut: float
    letterbox: bool
    subtitles: float
    held_out: float
    split: Literal["source", "scene"]


type Maker = Literal["pack", "crop", "clips"]


def maker_of(recipe: Recipe) -> Maker:
    """The command that has these settings."""
    return "crop" if "crop" in recipe else "clips" if "clips" in recipe else "pack"


def own_tags(record: SampleRecord) -> list[str]:
    """Those that came from the source, and not from a tagger."""
    return [tag for tag in record.get("tags", ()) if tag not in record.get("model_tags", ())]


def with_model_tags(record: SampleRecord, found: Sequence[str] | None) -> SampleRecord:
    """The record with these as its tagger's tags, in place of any that it had. None leaves it as it is."""
    if found is None:
        return record
    own = own_tags(record)
    added = [tag for tag in found if tag not in own]
    return record | {"tags": own + added, "model_tags": added}


def with_tags(record: SampleRecord, tags: Sequence[str]) -> SampleRecord:
    """The record after an edit of its tags."""
    record = record | {"tags": list(tags)}
    if "model_tags" in record:
        record["model_tags"] = [tag for tag in record["model_tags"] if tag in tags]
    return record
