"""Weighted prompts, such as "(blue hair:1.3), smile". A weight of 1 changes nothing, and 0 leaves that part out."""

import itertools
import re
from collections.abc import Callable, Sequence

from anigen.data.metadata.tags import Vocabulary, normalise, split
from anigen.runtime.errors import UserError

_CLOSER = re.compile(r":\s*([-+]?(?:\d+\.?\d*|\.\d+))\s*\)")
_OPENER = re.compile(r"(?<!\\)\(")
_BREAK = re.compile("[,\n]")
_HEAVIEST = 5

type Spans = list[tuple[str, float]]


def spans(prompt: str, is_tag: Callable[[str], bool] = lambda _: False) -> Spans:
    """The prompt's stretches of equal weight, without the markup. A tag keeps its own parentheses and colons."""
    text, weights, start = prompt, [1.0] * len(prompt), 0
    while closer := _CLOSER.search(text, start):
        before, after = text[: closer.start()], text[closer.end() :]
        if _within_tag(before, closer[0], after, is_tag) or (opener := _opener(before, is_tag)) is None:
            start = closer.end()
            continue
        if not 0 <= (weight := float(closer[1])) <= _HEAVIEST:
            raise UserError(
                f'"{text[opener : closer.end()]}" needs a weight from 0 to {_HEAVIEST}, such as 1.3. '
                "To steer away from something, use negative=."
            )
        inside = [each * weight for each in weights[opener + 1 : closer.start()]]
        text, weights = (
            before[:opener] + before[opener + 1 :] + after,
            [
                *weights[:opener],
                *inside,
                *weights[closer.end() :],
            ],
        )
        start = len(before) - 1
    runs = itertools.groupby(zip(text, weights, strict=True), lambda pair: pair[1])
    return [("".join(letter for letter, _ in run), weight) for weight, run in runs]


def _within_tag(before: str, closer: str, after: str, is_tag: Callable[[str], bool]) -> bool:
    """As in "tv (4:3)", even where that has a weight of its own."""
    head, tail = _BREAK.split(before)[-1], _BREAK.split(after)[0]
    starts = [0, *(found.end() for found in re.finditer(r"[\s(]", head))]
    return any(is_tag(head[start:] + closer + end) for start in starts for end in ("", tail))


def _opener(before: str, is_tag: Callable[[str], bool]) -> int | None:
    """Where the group that ends after this text begins. Tags come first: an emoticon's parenthesis has no partner."""
    bodies = {found.start(): before[found.end() :] for found in reversed(list(_OPENER.finditer(before)))}
    tagged = (at for at, body in bodies.items() if is_tag(body) or all(map(is_tag, split(body) or [""])))
    # "(16:9)" is a ratio.
    balanced = (at for at, body in bodies.items() if body.count("(") == body.count(")") and not body.isdigit())
    return next(itertools.chain(tagged, balanced), None)


def parse_tags(prompt: str, vocabulary: Vocabulary) -> list[str]:
    """Each tag once, as "tag" or "(tag:weight)". Joined by commas, they are the same prompt."""
    found = spans(prompt, lambda text: normalise(text) in vocabulary.ids)
    weights = {tag: weight for text, weight in found for tag in vocabulary.parse(text)}
    return [tag if weight == 1 else f"({tag}:{round(weight, 4):g})" for tag, weight in weights.items()]


def tag_weights(tags: Sequence[str], vocabulary: Vocabulary) -> dict[int, float]:
    """By their places in the vocabulary. Tags outside it are left out."""
    weights = {}
    for tag in tags:
        weighted = None if tag in vocabulary.ids else re.fullmatch(rf"\((.+){_CLOSER.pattern}", tag)
        name, weight = (weighted[1], float(weighted[2])) if weighted else (tag, 1.0)
        if name in vocabulary.ids:
            weights[vocabulary.ids[name]] = weight
    return weights


def parse_text(prompt: str) -> list[str]:
    """Its clauses. A text that has weights, or escapes them with backslashes, stays whole."""
    spans(prompt)
    return [prompt.strip()] if _CLOSER.search(prompt.replace("\\", "")) else split(prompt)


def text_weights(clauses: Sequence[str]) -> dict[str, float]:
    """Plain texts, and the share of each in the prompt's embedding.

    An encoder gives one vector for a whole text. So a weight scales the difference that its words make to that vector.
    """
    found = spans(", ".join(clauses))

    def without(left_out: int | None) -> str:
        return ", ".join(split("".join(text for i, (text, _) in enumerate(found) if i != left_out)))

    shares = {without(None): 1.0}
    for i, (_, weight) in enumerate(found):
        if weight != 1:
            shares[without(None)] += weight - 1
            shares[without(i)] = shares.get(without(i), 0) - (weight - 1)
    return {text: share for text, share in shares.items() if text and share}


def parted_tags(tags: Sequence[str], chosen: Sequence[str], vocabulary: Vocabulary) -> tuple[list[str], list[str]]:
    """Those that are among the chosen, and the rest. Each keeps its weight."""
    places = {vocabulary.ids.get(tag) for tag in chosen}
    found = [tag for tag in tags if places & tag_weights([tag], vocabulary).keys()]
    return found, [tag for tag in tags if tag not in found]


def parted_text(clauses: Sequence[str], chosen: Sequence[str]) -> tuple[list[str], list[str]]:
    """The chosen phrases that the text has, and the text without them."""
    text, found = ", ".join(clauses), []
    for phrase in chosen:
        text, count = re.subn(rf"(?i)(?<!\w){re.escape(phrase)}(?!\w)", "", text)
        found += [phrase] * bool(count)
    return found, [text]
