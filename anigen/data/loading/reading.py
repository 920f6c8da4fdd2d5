"""Opening a dataset of anigen's so that it stays readable, whatever is published in its folder afterwards."""

import functools
from collections.abc import Callable
from pathlib import Path

from anigen.data.loading.dataset import Dataset, LocalShard
from anigen.data.store import clips, exclusions, index, shards, versions
from anigen.data.store.shards import Manifest


def open_packed(folder: Path, name: str, resolution: tuple[int, int], indexed: Callable[[list[Path]], Path]) -> Dataset:
    """`indexed` gives the folder of an index of some shards, for a dataset that lacks its own."""
    home = folder.absolute()
    versions.clear(home)  # what readers that were killed left behind
    while True:
        version, manifest = versions.Version(home), Manifest.read(folder)
        if not manifest:
            raise versions.rewritten(folder)
        stamps = version.shard_stamps(list(manifest.sizes))
        if version.is_current:
            break
    for shard, size in manifest.sizes.items():
        if not stamps.get(shard, "").startswith(f"{size}-"):
            raise shards.not_whole(folder / shard)
    paths = [home / shard for shard in manifest.sizes]
    dataset = Dataset(
        name,
        [LocalShard(path, stamps[path.name], version) for path in paths],
        version if all(map(version.has, index.FILES)) else indexed(paths),
        manifest.contents,
        resolution,
        checked=True,
    )
    if manifest.maker == "clips":
        dataset.clips = version.read(clips.TABLE, functools.partial(clips.load, paths))
    return dataset.after(exclusions.read(folder))
