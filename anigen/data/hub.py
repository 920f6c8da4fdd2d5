"""Datasets on the Hugging Face Hub, named as hf://datasets/OWNER/NAME[@REVISION][/FOLDER or /PATTERN]."""

import re
from pathlib import Path

from anigen.runtime.errors import UserError

_ADDRESS = re.compile(r"hf:/+datasets/([\w.-]+/[\w.-]+)(?:@(refs/(?:convert|pr)/\w+|[^/]+))?(?:/(.+))?")
FORM = "hf://datasets/OWNER/NAME"


def is_address(path: Path) -> bool:
    return path.parts[:1] == ("hf:",)  # a Path keeps one of the two slashes


def download(path: Path) -> tuple[Path, str]:
    """The folder of the dataset's copy in the Hub's own cache, and the pattern of the files that were asked for."""
    import huggingface_hub

    address = path.as_posix().replace("hf:/", "hf://", 1)
    if not (match := _ADDRESS.fullmatch(address)):
        raise UserError(f"{address} names no dataset. Write {FORM}, or {FORM}@REVISION/FOLDER.")
    name, revision, part = match.groups()
    try:
        folder = huggingface_hub.snapshot_download(
            name, repo_type="dataset", revision=revision, allow_patterns=part and [part, f"{part}/*"]
        )
    except Exception as error:  # the Hub's client, its HTTP library and the disk each raise several kinds
        raise UserError(
            f"Cannot download {address}: {str(error).strip().splitlines()[0]}\n"
            f"Check the name, and run `hf auth login` if it is gated. Or download its files from "
            f"https://huggingface.co/datasets/{name}, and name their folder."
        ) from None
    return Path(str(folder)), part or "*"
