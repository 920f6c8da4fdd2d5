"""review.html: parts of a ranking on one self-contained page, whose pictures do not grow in number with the dataset."""

import base64
import contextlib
import io
import json
from collections.abc import Mapping
from importlib import resources
from pathlib import Path

from anigen.data.imaging import images
from anigen.data.loading.dataset import Dataset
from anigen.data.loading.rankings import Ranking
from anigen.data.store import ownership
from anigen.runtime.files import digest, write_text

PAGE = ownership.REVIEW
_SUSPECTS, _OTHERS, _EXCLUDED = 400, 100, 200
_MATCHES, _MISSES = 400, 200
_SIDE, _TAGS, _TEXT = 160, 40, 200  # at most, for each picture

_Card = dict[str, str]


def _template() -> str:
    return resources.files("data_prep.pruning").joinpath(PAGE).read_text(encoding="utf-8")


def write(path: Path, dataset: Dataset, ranking: Ranking, ranking_id: str, excluded: Mapping[str, int]) -> None:
    """Both ends of a ranking, and the latest of the `excluded`, which a review can bring back."""
    count = len(ranking.samples)
    first = min(_SUSPECTS, count - min(_OTHERS, count // 5))
    latest = dataset.find({key: excluded[key] for key in list(excluded)[-_EXCLUDED:]})
    sections = {
        "Most suspect": _ranked(dataset, ranking, range(first)),
        "The other end, from the last": _ranked(dataset, ranking, range(max(first, count - _OTHERS), count)[::-1]),
        "Excluded already: keep one to bring it back": [_card(dataset, i, "excluded", "drop") for i in latest.values()],
    }
    _write(path, ranking_id, f"{dataset.name}: {count:,} samples, by the score {ranking.method['score']}", sections, {})


def write_matches(path: Path, dataset: Dataset, ranking: Ranking, matches: int) -> None:
    """Both sides of the line. Every sample starts with a decision, so that the saved list is the whole answer."""
    count, keys = len(ranking.samples), dataset.keys(ranking.samples)
    title = "Matches" if matches <= _MATCHES else f"The last {_MATCHES} matches"
    sections = {
        title: _ranked(dataset, ranking, range(max(0, matches - _MATCHES), matches)),
        "The next most alike": _ranked(dataset, ranking, range(matches, min(count, matches + _MISSES))),
    }
    decisions = {key: "keep" if place < matches else "drop" for place, key in enumerate(keys)}
    _write(path, digest([keys, matches]), f"{dataset.name}: {count:,} samples, by likeness", sections, decisions)


def _write(path: Path, name: str, about: str, cards: Mapping[str, list[_Card]], decisions: Mapping[str, str]) -> None:
    sections = [{"title": title, "items": items} for title, items in cards.items() if items]
    data = json.dumps({"id": name, "about": about, "sections": sections, "decisions": decisions})
    write_text(path, _template().replace("{{data}}", data.replace("<", "\\u003c")))  # so that no name ends the script


def _ranked(dataset: Dataset, ranking: Ranking, places: range) -> list[_Card]:
    return [_card(dataset, ranking.samples[i], f"#{i + 1:,} · {ranking.scores[i]:.2f}") for i in places]


def _card(dataset: Dataset, sample: int, label: str, shown: str = "") -> _Card:
    """`shown` is how it looks until it has a decision."""
    thumbnail = io.BytesIO()
    with contextlib.suppress(images.Unusable):  # other tools' shards hold failed downloads
        images.read_within(dataset.picture_bytes(sample), _SIDE)[0].save(thumbnail, "WEBP", quality=85)
    key, source = dataset.identity(sample)
    return {
        "key": key,
        "source": source[-_TEXT:],
        "label": label,
        "shown": shown,
        "tags": ", ".join(dataset.index.tags(sample)[:_TAGS])[: 4 * _TEXT],
        "picture": base64.b64encode(thumbnail.getvalue()).decode(),
    }
