"""A caption file's or a cell's text as tags. A sentence is one of them, commas and all.

Prompts are parted by `tags.split`, which knows none of this: there, a parenthesis is a weight to obey.
"""

import re
from collections.abc import Callable, Sequence

from anigen.data.metadata import ratings, tags

LIKELY = 0.35  # the least score of a tag that counts, as in the WD taggers

# What trainers and generators write among tags, and what stands in its place.
_MARKUP: dict[str, str | Callable[[re.Match[str]], str]] = {
    r"(?m)^(?:Negative prompt:|Steps: \d+, ).*": "",  # what follows a generated picture's prompt
    r"(?m)^ *---===---.*": "",  # between kohya's captions of several lines
    r"(?m)^```.*": "",  # around a language model's answer
    r"<(?:lora|lyco|hypernet):[^<>]*>": ",",
    r"\|\|\||;;;|(?<!\S)BREAK(?!\S)": ",",  # kohya's two separators, and AUTOMATIC1111's
    r"(?m)^[^,;\n]+(?:;[^,;\n]+){2,};?$": lambda line: line[0].replace(";", ","),  # not `steins;gate`, nor `;)`
    r" \| ": ",",
    r"(?<![^\s,])-?\d+(?:\.\d+)?::([^:]*)::": r"\1,",  # NovelAI's weights
}
_SUSPECT = re.compile(r"[<|;]|::|BREAK|Steps: |Negative prompt:|---===|```")
_WILDCARD = re.compile(r"([^,{}\n]{0,80})\{([^{}|\n]*(?:\|[^{}|\n]*){1,40})\}([^,{}\n]{0,80})")
_PARTING = re.compile("[,，、､\t]|; ")
_BRACKET = re.compile(r"\\.|[(\[{)\]}]")
_FULL_WIDTH = str.maketrans("（）［］｛｝：", "()[]{}:")
_OPENERS = {")": "(", "]": "[", "}": "{"}
_WEIGHT = re.compile(r"(?<=[^\d\s:]) ?: ?(-?\d*\.?\d+) ?$|: ?(-?\d*\.\d+) ?$")
_ENDS_TAG = re.compile(r"(?:[\s)\]}]|: ?-?[\d.]+){0,40}(?:[,，、]|$)")
_SCORED = re.compile(r"(.*[^\s:]) ?: ?([01]\.\d+(?:e-\d+)?)")
_SCORE, _NAME = r"(?P<score>[01]\.\d+|\d{1,3}(?:\.\d+)?%)", r"(?P<tag>[^,\t\r\n]{1,100}?)"
_SCORE_FORMS = [  # `smile 0.87`, `smile,0.87`, `smile (87%)`; and DeepDanbooru's `(0.87) smile`
    re.compile(rf"{form}(?: ?[,\r\n]\s*|$)")
    for form in (rf"{_NAME}[ \t,:=]{{1,3}}(?P<open>\()?{_SCORE}(?(open)\))", rf"\({_SCORE}\) {_NAME}")
]
_ADJECTIVES = """
    aqua beige black blond blonde blue brown cyan gold golden gray green grey hazel amber magenta multicolored orange
    pink purple red silver teal violet white yellow dark light pale tan long short medium curly straight wavy messy
    spiked open closed simple plain gradient big large small bright soft flowing
"""
ADJECTIVES = frozenset(_ADJECTIVES.split())

_SMALL_WORDS = "a an the of in on at to with and or is are was has her his their its by from while who that this"
_GRAMMAR = frozenset(_SMALL_WORDS.split())
_CLAUSE = re.compile(r"(?i)\b(?:an?|the(?! side$)|is|are|was|has|her|his|their|who|while|s?he)\b|^(?:and|with|but) ")
_OPENING = re.compile(r"(?:an?|this|these|there|she|he|they|it|two|the \w+ (?:is|has|shows|depicts)) ", re.IGNORECASE)
_SUBJECT = re.compile(r"(?:an?|the) \w+(?: \w+)?", re.IGNORECASE)
_FULL_STOP = re.compile(r"""(?<!\b[a-z])(?<!\b[js]r)(?<!\.)\.["')]?$""", re.IGNORECASE)  # not "c.c.", nor "..."
_COUNT = re.compile(r"\d\+?(?:girl|boy|other)s?|solo|no[ _]humans|masterpiece")  # only a list of tags has these
_PEOPLE = re.compile(r"\d(?:girl|boy)s? ")
_BOORU_WORD = re.compile(r".*\w_[\w(].*|[a-z]+:\S+|\d(?:girl|boy)s?")


def read(text: str, spaced: bool = True) -> list[str]:
    """`spaced` lets spaces part tags that are written as on a booru, like `blue_hair red_eyes`."""
    text = with_plain_scores(text if text.isascii() else text.translate(_FULL_WIDTH))
    if _SUSPECT.search(text):
        for pattern, replacement in _MARKUP.items():
            text = re.sub(pattern, replacement, text)
        if "{" in text:  # any of kohya's {a|b} describes the picture
            text = _WILDCARD.sub(lambda at: ",".join(at[1] + each + at[3] for each in at[2].split("|")), text)
    lines = [line.strip() for line in text.splitlines()]
    lists = _spaced_lines(lines) if spaced else set()
    found: list[str] = []
    for line in lines:
        found += map(_unbracketed, line.split()) if line in lists else _parts(_unbracketed(line))
    return tags.unique(map(_unscored, found))


def with_plain_scores(text: str) -> str:
    """A list in which every tag has a score, as `smile:0.87, hat:0.40`. Any other text stays, such as `web 1.0`."""
    for form in _SCORE_FORMS if "0." in text or "%" in text else ():
        found, end, listed = [], 0, text.strip()
        while each := form.match(listed, end):
            score = float(each["score"].rstrip("%")) / (100 if "%" in each["score"] else 1)
            found.append(f"{each['tag']}:{score:.4f}")
            end = each.end()
        if len(found) > 1 and end == len(listed):
            return ", ".join(found)
    return text


def written(found: Sequence[str]) -> str:
    """Text that `read` gives these tags from: one line if that will do, since kohya reads only the first."""
    capitalised = [tag[0].upper() + tag[1:] if ", " in tag else tag for tag in found]
    forms = ", ".join(found), ", ".join(capitalised), "\n".join(capitalised)
    return next((form for form in forms if read(form) == list(found)), forms[0])


def _spaced_lines(lines: list[str]) -> set[str]:
    """Grabber writes several tags on a line. Hydrus writes one, with its spaces."""
    phrases = [line for line in lines if " " in line and not _PARTING.search(line)]
    lists = {line for line in phrases if _GRAMMAR.isdisjoint(line.lower().split())}
    sure = any(sum(bool(_BOORU_WORD.fullmatch(word[:200])) for word in line.split()) > 1 for line in lists)
    return lists if sure or all("_" in line or _PEOPLE.match(line) for line in lists) else set()


def _unbracketed(line: str) -> str:
    """Without the brackets that weight tags. Those of `holo (spice and wolf)`, `tv (4:3)` and `:)` stay."""
    opened: list[int] = []
    cuts: list[tuple[int, int]] = []
    for bracket in _BRACKET.finditer(line):
        end = bracket.start()
        if bracket[0] in _OPENERS.values():
            opened.append(end)
        elif opened and line[opened[-1]] == _OPENERS.get(bracket[0]):
            start = opened.pop()
            tail = line[max(start + 1, end - 200) : end]
            before = line[max(0, start - 80) : start].rstrip("([{ ")
            whole = (not before or before[-1] in ",，、") and _ENDS_TAG.match(line, end)
            weight = _WEIGHT.search(tail)
            if not any(map(str.isalpha, tail)) or not (whole or (weight and "." in weight[0])):
                continue
            if weight and (float(weight[1] or weight[2]) <= 0 or ratings.is_score(tail[: weight.start()])):
                cuts.append((start, end + 1))
            else:
                cuts += (start, start + 1), (end - len(weight[0] if weight else ""), end + 1)
    kept, reached = [], 0
    for start, end in sorted(cuts):
        kept.append(line[reached:start])
        reached = max(reached, end)
    return "".join([*kept, line[reached:]])


def _unscored(tag: str) -> str:
    """`smile:0.87` counts, but no rating's score does. Grabber can put `general:` before ordinary tags."""
    if ":" in tag and (scored := _SCORED.fullmatch(tag.strip())):
        return scored[1] if float(scored[2]) >= LIKELY and not ratings.is_score(scored[1]) else ""
    return tag.strip().removeprefix("general:")


def _parts(line: str) -> list[str]:
    """Tags may come before and after sentences."""
    if "。" in line:
        head, stop, rest = line.rpartition("。")
        return [head + stop, *_PARTING.split(rest)]
    parts = [part for part in map(str.strip, _PARTING.split(line)) if part]
    found, start = [], 0
    for end in [*(i for i, part in enumerate(parts) if _COUNT.fullmatch(part.lower())), len(parts)]:
        found += [*_with_sentence(parts[start:end], starts_line=not start), *parts[end : end + 1]]
        start = end + 1
    return found


def _with_sentence(parts: list[str], starts_line: bool) -> list[str]:
    stops = [i for i, part in enumerate(parts) if part[-1] in ".\"')" and _FULL_STOP.search(part[-8:])]
    if stops:
        last = stops[-1]
        wordy = any(len(part.split()) >= 4 for part in parts[: last + 1])
        if starts_line and wordy and (parts[0][0].isupper() or len(parts[0].split()) >= 4):
            first = 0
        else:
            first = next((i for i in range(last) if _is_prose(parts[i]) or _SUBJECT.fullmatch(parts[i])), last)
    elif openings := [i for i, part in enumerate(parts[: 2 * starts_line]) if _opens_sentence(part)]:
        first = last = openings[0]  # a trigger word may come before it
        while following := _continuing(parts, last):
            last = following[-1]
    else:
        return parts
    return [*parts[:first], ", ".join(parts[first : last + 1]), *parts[last + 1 :]]


def _opens_sentence(part: str) -> bool:
    """Without a full stop to show it. A title has capitals throughout, or none."""
    spaces = part.count(" ")
    capitalised = spaces > 4 and part[0].isupper() and part[1:].islower()
    return spaces > 1 and (_is_unfinished(part) or (_is_prose(part) and bool(capitalised or _OPENING.match(part))))


def _is_unfinished(part: str) -> bool:
    """`a girl with long` is, and `black and white` is not."""
    *before, last = part.split()
    return last in ADJECTIVES and bool(before) and before[-1] in ("with", "has", "wearing", "a", "an", "her", "his")


def _continuing(parts: list[str], last: int) -> list[int]:
    """What ends `with long, blue hair`; or else the next clauses, with at most one other phrase before each."""
    ahead = range(last + 1, min(last + 3, len(parts)))
    if _is_unfinished(parts[last]):
        return list(ahead[:1])
    return [i for i in ahead if _CLAUSE.search(parts[i])]


def _is_prose(part: str) -> bool:
    """`looking to the side` and `the legend of zelda` are tags."""
    words = part.lower().split()
    small = sum(word in _GRAMMAR for word in words)
    if _OPENING.match(part):
        return small > 1 or len(words) > 4 or part[0].isupper()
    return (small > 0 and (len(words) > 5 or part[0].isupper())) or (". " in part and len(words) > 4)
