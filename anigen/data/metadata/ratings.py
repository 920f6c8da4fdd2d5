"""The dialects in which sites and tools write a rating: words, flags, levels, scores and tags.

Every function gives one of `RATINGS`, or the letter `s`, whose meaning depends on the export that it came in.
"""

import contextlib
import functools
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from anigen.data.metadata.tags import remembered

RATINGS = "safe", "sensitive", "questionable", "explicit", "unrated"
_STRICTNESS = "unrated", "safe", "s", "sensitive", "questionable", "explicit"

# Names and values are compared in lower case, without spaces or punctuation.
# For each rating: the words that give it even as a bare tag, and those that need a field or `rating:` before them.
_VOCABULARY = {
    "safe": ("safe general sfw", "g allage allages everyone unlikely pg"),
    "s": ("", "s"),
    "sensitive": ("sensitive suggestive", "teen soft pg13"),
    "questionable": ("questionable ecchi r15", "q sketchy unsure mature moderate r"),
    "explicit": (
        "explicit nsfw r18 r18g 18禁 hentai porn adultonly adultsonly adultcontent explicitcontent notsafeforwork",
        "e x xxx adult unsafe erotica pornographic 18 blocked",
    ),
}
_TAGS = {word: rating for rating, (bare, _) in _VOCABULARY.items() for word in bare.split()}
_WORDS = _TAGS | {word: rating for rating, (_, others) in _VOCABULARY.items() for word in others.split()}
_TRUTHS = {"true": 1.0, "yes": 1.0, "y": 1.0, "t": 1.0, "false": 0.0, "no": 0.0, "n": 0.0, "f": 0.0}

# Fields that hold one of those words.
_NAMED = "rating ratings ratingname ratinglabel ratingtag contentrating maturityrating maturity purity safety"
# Fields that hold a word, a flag or a number: the least number for each rating. Anything lower is safe.
_LEVELS: dict[str, Mapping[str, float]] = {
    "nsfw isnsfw nsfwscore nsfwprob punsafe unsafe explicit isexplicit over18 r18 isr18 r18g": {"explicit": 0.5},
    "mature ismature maturecontent adult isadult adultcontent hasadultcontent agerestricted": {"explicit": 0.5},
    "xrestrict": {"explicit": 1},  # pixiv: 1 is R-18, and 2 R-18G
    "questionable": {"questionable": 0.5},
    "sensitive issensitive possiblysensitive": {"sensitive": 0.5},
    "agelimit agerating agerestriction": {"explicit": 18, "questionable": 15},
    "sanitylevel": {"questionable": 6},  # pixiv
    "nsfwlevel browsinglevel": {"explicit": 8, "questionable": 4, "sensitive": 2},  # Civitai
    "erotics": {"explicit": 3, "questionable": 1},  # anime-pictures
}
_FIELDS: dict[str, Mapping[str, float]] = {name: {} for name in _NAMED.split()}
_FIELDS |= {name: levels for names, levels in _LEVELS.items() for name in names.split()}

# Sites whose letters differ from Danbooru's, by name or by a field that only their software writes.
_S_IS_SAFE = "e621 e926 e6ai lockedtags yandere yande konachan konachannet sakugabooru jpegurl sankaku safebooru"
_LETTERS = {site: {"s": "safe"} for site in _S_IS_SAFE.split()}
_LETTERS["newgrounds"] = {"e": "safe", "t": "sensitive", "m": "questionable", "a": "explicit"}

_HOLDS_TAGS = re.compile(r"tag(?!count)|labels?$|keywords|(caption|prompt)s?$|^text$")
_OF_OTHERS = re.compile(r"negative|search|blacklist|locked|user|author|creator|owner|uploader|campaign|parent|child")
_PREFIXED = re.compile(r"(?<![a-z])rating[ _]?[:=_ ][ _]?([a-z0-9][a-z0-9-]*)")
_ANYWHERE = re.compile(r"(?<![a-z0-9])(?<!no[tn][ _-])(?<!no[ _-])(?:nsfw|r-18g?)(?![a-z0-9])")
_SCORED = re.compile(r"(.*?)[:= ] ?(\d\.\d+(?:e-\d+)?)\W*")
_BOORU_STYLE = re.compile(r"_|\b\d(girl|boy)")
_LIKELY = 0.35  # the WD taggers' usual threshold
_LONGEST = 40  # letters, of a rating with its prefix and score
_DEEPEST = 6


def strictest(ratings: Iterable[str]) -> str:
    return max(ratings, key=_STRICTNESS.index, default="unrated")


def of_record(record: Mapping[str, Any], depth: int = 0) -> str:
    """From all fields of a post, a sidecar or a table's row, but those about its author or the search that found it."""
    fields = {_squeezed(name): value for name, value in record.items()}
    if isinstance(file := fields.get("file"), dict) and "nsfwLevel" in file:
        # Civitai. The level of a model, a post or a collection is the union of those of all its pictures.
        unions = {name for name, value in fields.items() if isinstance(value, dict) and "nsfwLevel" in value}
        fields = {name: value for name, value in fields.items() if name == "file" or name not in unions}
    scores = {name.removeprefix("rating"): _number(value) for name, value in fields.items() if _is_score(name)}
    found = [scored := _of_scores({name: score for name, score in scores.items() if score is not None})]
    site = next(filter(_LETTERS.__contains__, (_squeezed(str(fields.get("category"))), *fields)), "")
    for name, value in fields.items():
        if scored != "unrated" and name.removeprefix("rating") in scores:
            continue
        if name in _FIELDS and not isinstance(value, dict):
            values = value if isinstance(value, list) else [value]
            found += (_of_field(each, _FIELDS[name], _LETTERS.get(site, {})) for each in values)
        elif _role(name) == "tags":
            found += _of_tags(value, depth)
        elif _role(name) == "other" and isinstance(value, dict) and depth < _DEEPEST:
            found.append(of_record(value, depth + 1))
        elif _role(name) == "other" and isinstance(value, list):  # Hydrus puts its tags under any name that it is given
            found += (of_text(each) for each in value if isinstance(each, str) and each.lower().startswith("rating:"))
    return strictest(found)


def of_text(text: str) -> str:
    """From a caption or a list of tags. What a generator was told to avoid does not count."""
    text = unicodedata.normalize("NFKC", text).lower().partition("negative prompt:")[0]
    found, scores = ["explicit"] if ("nsfw" in text or "r-18" in text) and _ANYWHERE.search(text) else [], {}
    for line in text.splitlines():
        spaced = "," not in line and _BOORU_STYLE.search(line) and not _SCORED.fullmatch(line[: _LONGEST + 1])
        for tag in line.split() if spaced else re.split(r"[,、;|\t]", line):
            if "." in tag and len(tag) <= _LONGEST and (scored := _SCORED.fullmatch(tag)):
                scores[_squeezed(scored[1]).removeprefix("rating")] = float(scored[2])
            elif (rating := _of_tag(tag)) != "unrated":
                found.append(rating)
    if (likeliest := _of_scores(scores)) != "unrated":
        return strictest([*found, likeliest])
    return strictest([*found, *(_TAGS.get(tag, "unrated") for tag, score in scores.items() if score >= _LIKELY)])


@remembered
def _of_tag(tag: str) -> str:
    bare = _TAGS.get(_squeezed(tag.rpartition(":")[2]), "unrated") if len(tag) <= _LONGEST else "unrated"
    return strictest([bare, *(_WORDS.get(_squeezed(word), "unrated") for word in _PREFIXED.findall(tag))])


def of_word(text: str) -> str:
    """From text that is nothing but a rating."""
    return _TAGS.get(_squeezed(text).removeprefix("rating"), "unrated") if len(text) <= _LONGEST else "unrated"


@functools.lru_cache(maxsize=256)
def of_folder(path: str) -> str:
    """Downloaders can sort by rating. A folder named `general` says too little to count."""
    found = (of_word(re.sub(r"^\d+_", "", name)) for name in path.split("/"))  # kohya puts a count first
    return strictest(rating for rating in found if rating in ("questionable", "explicit"))


def is_score(name: str) -> bool:
    """Whether a tagger's score of this name is for a rating, and not for a tag."""
    return _is_score(_squeezed(name))


def is_about_others(name: str) -> bool:
    return _role(_squeezed(name)) == "ignored"


def is_field(name: str) -> bool:
    return _squeezed(name) in _FIELDS or _is_score(_squeezed(name))


def _of_field(value: object, levels: Mapping[str, float], letters: Mapping[str, str]) -> str:
    if (number := _number(value)) is not None:  # in a field without levels, it counts stars
        reached = (rating for rating, least in levels.items() if number >= least)
        return next(reached, "safe" if levels else "unrated")
    word = _squeezed(value).removeprefix("rating") if isinstance(value, str) and len(value) <= _LONGEST else ""
    if word == "none" and "sensitive" in levels and "explicit" in levels:  # the lowest of Civitai's levels
        return "safe"
    return letters.get(word) or _WORDS.get(word, "unrated")


def _of_tags(value: object, depth: int) -> Iterator[str]:
    if isinstance(value, str):
        yield of_text(value)
    elif isinstance(value, list) and depth < _DEEPEST:
        yield of_text(",".join(each for each in value if isinstance(each, str)))
        yield from (found for each in value if not isinstance(each, str) for found in _of_tags(each, depth + 1))
    elif isinstance(value, dict) and depth < _DEEPEST:
        numbers = ((tag, _number(score)) for tag, score in value.items())
        scores = [f"{tag}:{score:.4f}" for tag, score in numbers if score is not None and score < 9]
        yield from _of_tags([*scores, *value.values()], depth + 1)


def _of_scores(scores: Mapping[str, float]) -> str:
    """The likeliest rating, where a tagger has scored several."""
    scores = {name: score for name, score in scores.items() if _is_score(name)}
    if len(scores) < 2 or scores.keys().isdisjoint(("general", "safe")) or not any(scores.values()):
        return "unrated"
    return strictest(_TAGS[name] for name, score in scores.items() if score == max(scores.values()))


def _is_score(name: str) -> bool:
    return name.removeprefix("rating") in ("general", "safe", "sensitive", "questionable", "explicit")


def _number(value: object) -> float | None:
    """A table's cells are text, and may have a decimal comma."""
    if isinstance(value, str | int | float):
        text = str(value).strip().lower()
        with contextlib.suppress(ValueError):
            number = _TRUTHS[text] if text in _TRUTHS else float(text.replace(",", "."))
            return number if number >= 0 else None  # not NaN, nor the -1 that stands for unknown
    return None


@functools.lru_cache(maxsize=1024)
def _role(name: str) -> str:
    return "ignored" if _OF_OTHERS.search(name) else "tags" if _HOLDS_TAGS.search(name) else "other"


@remembered
def _squeezed(text: str) -> str:
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", text).lower())
