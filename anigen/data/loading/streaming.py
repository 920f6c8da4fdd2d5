"""Opening a dataset, or anyone's shards, at an address."""

import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from braceexpand import braceexpand

from anigen.data.ingest import foreign
from anigen.data.loading import remote
from anigen.data.loading.dataset import Dataset
from anigen.data.metadata.catalog import RULES
from anigen.data.metadata.selection import Selection
from anigen.data.store import clips, exclusions, index, shards
from anigen.data.store.shards import Manifest
from anigen.runtime import cache
from anigen.runtime.errors import UserError
from anigen.runtime.files import digest

_AT_ONCE = 16  # requests


def open_remote(url: str, name: str, selection: Selection) -> Dataset:
    """At its own resolution, which is (0, 0) for other tools' shards."""
    remote.check_address(url)
    url = url.rstrip("/")
    if url.endswith(".tar"):
        parts = (remote.listing(part) if "*" in part else [part] for part in braceexpand(url))
        return _foreign(name, [address for part in parts for address in part], url, selection)
    with tempfile.TemporaryDirectory() as folder:  # these two change in place, and so are read afresh
        for file in (shards.MANIFEST, exclusions.EXCLUSIONS):
            if data := remote.fetch(f"{url}/{file}"):
                Path(folder, file).write_bytes(data)
        manifest, rounds = Manifest.read(Path(folder)), exclusions.read(Path(folder))
    if not manifest:
        return _foreign(name, remote.listing(f"{url}/*.tar"), url, selection)
    files = [(f"{url}/{shard.name}", shard.size) for shard in manifest.shards]
    for (address, size), (found, _) in zip(files, _described([address for address, _ in files]), strict=True):
        if found != size:
            raise UserError(f"{address} is truncated or has changed: {found:,} bytes, not {size:,}. Upload it again.")
    key = digest([url, manifest.contents, files])
    with cache.entry("indexes", key) as home:
        for file in (*index.FILES, *[clips.TABLE] * (manifest.maker == "clips")):
            remote.download(f"{url}/{file}", home / file)
    dataset = Dataset(name, remote.shards_of(key, files), home, manifest.contents, manifest.resolution, checked=True)
    if manifest.maker == "clips":
        dataset.clips = clips.load([], home)
    return dataset.after(rounds)


def _described(addresses: list[str]) -> list[tuple[int, str]]:
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        return list(pool.map(remote.describe, addresses))


def _foreign(name: str, addresses: list[str], url: str, selection: Selection) -> Dataset:
    """Each shard passes through this machine once, to be indexed."""
    if not addresses:
        raise UserError(f"{url} holds neither a dataset nor .tar shards. Name them, as in shard-{{000..009}}.tar.")
    described = _described(addresses)
    key = digest([addresses, described])
    found = remote.shards_of(key, [(address, size) for address, (size, _) in zip(addresses, described, strict=True)])
    folders = [address.rpartition("/")[0] for address in addresses]
    ours = {folder: foreign.packed_shards(remote.fetch(f"{folder}/{shards.MANIFEST}")) for folder in set(folders)}
    chosen = [None if shard.name in ours[folder] else selection for shard, folder in zip(found, folders, strict=True)]

    def scans(home: Path) -> Iterator[foreign.Scan]:
        for shard, each in zip(found, chosen, strict=True):
            with tempfile.TemporaryDirectory(dir=home) as passing:
                remote.download(shard.url, path := shard.copy or Path(passing, "shard.tar"), shard.size)
                try:
                    yield foreign.scan((path, each))
                except UserError as error:
                    raise UserError(str(error).replace(str(path), shard.url)) from None

    home = foreign.cached_index(digest([key, RULES, [each and each.ratings for each in chosen]]), scans, len(found))
    return Dataset(name, found, home, "", (0, 0), checked=False)
