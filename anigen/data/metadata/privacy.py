"""Keeping notes, paths, addresses, names and dates out of tags, which reach every export and its card."""

import re
from collections.abc import Sequence

from anigen.data.metadata.tags import remembered

LONGEST_TAG = 2000  # letters; a longer one is data of some other kind

_PRIVATE_WORDS = """
    note comment remark memo todo reason status review feedback instruction message password token secret
    path folder directory dir file filename url uri link source origin website site
    email mail address phone tel contact name author artist owner client customer commissioner user username
    uploader creator annotator reviewer credit by date time timestamp added created updated modified deadline
    price cost paid payment order invoice license licence split id hash md5 negative
    done checked reviewed approved verified keep delete deleted skip ignore flagged private sent
"""
_PRIVATE_NAMES = frozenset(_PRIVATE_WORDS.split())
_PUBLIC_NAMESPACES = "artist", "creator"  # on boorus, an artist is one of a post's public tags

# What a column of tags may be called, and the words in which common tags end.
_FEATURES = """
    hair eye skin ear tail wing horn background clothe clothing outfit dress shirt skirt uniform hat ribbon bow
    glasse mouth smile blush bang twintail ponytail braid solo 1girl 2girl 1boy 2boy
"""
_TOPICS = """
    tag keyword label caption prompt class category attribute feature trait character series franchise copyright
    general meta style hairstyle haircolor haircolour eyecolor eyecolour color colour expression emotion mood pose
    action gender species accessory accessories costume view angle framing shot scene setting lighting medium genre
    theme face body タグ 髪 髪色 髪型 目 瞳 表情 服装 标签 发色 瞳色 태그
"""
_FEATURE_NAMES = frozenset(_FEATURES.split())
_TOPIC_NAMES = _FEATURE_NAMES | frozenset(_TOPICS.split())

_PATH = r"""
    (?<![a-z0-9])[a-z]:[\\/]+\w | \\\\\w+[\w.-]*\\\w | (?<!\S)(?:~|\.\.?)?/[\w.-]{2,}/\w | (?<!\S)~/\w
    | \w{2}\\\w{2} | \w\.(?:jpe?g|png|webp|gif|bmp|tiff?|avif|psd|psb|clip|kra|sai2?|xcf|zip|pdf|docx?|xlsx?|mp4|mkv)\b
"""
_OTHERS = r"""
    \w:// | \bwww\.\w | \w@[\w-]+\.[a-z]{2} | \w\.(?:com|net|org|jp|io|us|me|co)/\w
    | \b\d{4}[-/.]\d\d?[-/.]\d\d?(?!\d) | \b\d\d?[-/.]\d\d?[-/.]\d{4}\b
    | \+\d[\d ()-]{8} | \b\d{2,4}\)?[ -]\d{3,4}-\d{4}\b | \b\d+\ \w+(?:\ \w+)?\ (?:street|st|road|rd|avenue|ave)\b
"""
_IS_PATH = re.compile(_PATH, re.VERBOSE | re.IGNORECASE)
_IS_PRIVATE = re.compile(f"{_PATH}|{_OTHERS}", re.VERBOSE | re.IGNORECASE)
_SUSPECT = re.compile(r"[:/\\@.]|\d[ -]")  # text without any of these needs no closer look
_LABEL = re.compile(r"\s*([\w -]{2,30}):")
_PART = re.compile("[^,，、､\t]+")


def scrubbed(text: str) -> str:
    """A caption or a cell without its links, paths, addresses and dates, or lines such as `notes: ...`."""
    if len(text) <= LONGEST_TAG and not _SUSPECT.search(text):
        return text
    lines = (line for line in text.splitlines() if not _is_note(line))
    return "\n".join(_PART.sub(lambda part: _scrubbed_part(part[0]), line) for line in lines)


@remembered
def _scrubbed_part(part: str) -> str:
    if len(part) <= LONGEST_TAG and not _labelled_private(part) and not _IS_PRIVATE.search(part):
        return part
    words = [word for word in part.split() if len(word) <= LONGEST_TAG and not _labelled_private(word)]
    words = [word for word in words if not _IS_PRIVATE.search(word)]
    # Tags parted by spaces stay. A path may itself hold spaces and underscores.
    is_path = any(_IS_PATH.search(word[:LONGEST_TAG]) and "://" not in word for word in part.split())
    return " ".join(words) if any("_" in word for word in words) and not is_path else ""


def _is_note(line: str) -> bool:
    """`notes: late, ask Ann` is one note, while `source:scan, smile` is two tags."""
    label = _LABEL.match(line)
    return bool(label and _labelled_private(line) and line[label.end() :].startswith((" ", "\t")))


def _labelled_private(text: str) -> bool:
    label = _LABEL.match(text)
    words = label[1].split() if label else []
    # Titles hold colons too, as in `fate/grand order: first order`.
    return 0 < len(words) <= 2 and is_private_key(words[0]) and "_(" not in text and " (" not in text


def is_private_key(name: str) -> bool:
    """For a tag's namespace, or a group within a JSON field of tags."""
    return name.lower() not in _PUBLIC_NAMESPACES and is_private_column(name)


def is_private_column(name: str) -> bool:
    words = _words(name)
    if not words.isdisjoint(("character", "tag", "class", "label", "series", "category")):
        words -= {"name"}
    return not words.isdisjoint(_PRIVATE_NAMES)


def is_tag_column(name: str, cells: Sequence[Sequence[str]]) -> bool:
    """Whether its name says that it describes the picture, or else most of its filled cells hold a common tag."""
    if is_private_column(name):
        return False
    common = [any(map(is_common_tag, tags)) for tags in cells]
    return not _words(name).isdisjoint(_TOPIC_NAMES) or sum(common) * 2 > len(common)


def is_common_tag(tag: str) -> bool:
    words = tag.split()
    return 0 < len(words) <= 2 and not _words(words[-1]).isdisjoint(_FEATURE_NAMES)


def _words(name: str) -> set[str]:
    """Each also in the singular."""
    words = re.findall(r"[^\W_]+", name.lower())
    return {*words, *(word.removesuffix("s") for word in words)}
