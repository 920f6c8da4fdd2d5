import itertools
import json
import pickle
import shutil
from pathlib import Path

import pytest
import torch

from anigen import UserError
from anigen.data.loading.opening import open_dataset
from anigen.data.loading.sampler import Sampler
from anigen.data.metadata.tags import Vocabulary
from anigen.training.batches import batches
from tests.support.helpers import MakesFolder, flat, write_drawings, write_files, write_tar


def take(iterable, count):
    return list(itertools.islice(iterable, count))


def colours_and_tags(dataset):
    pictures, read = dataset.read(range(len(dataset)))
    return [((pictures[n, 0, 0] // 128).tolist(), dataset.index.tags(i)) for n, i in enumerate(read)]


def test_each_epoch_is_a_fresh_shuffle_of_every_sample():
    stream = [i for batch in take(Sampler(10, 4, seed=0), 5) for i in batch]
    assert sorted(stream[:10]) == sorted(stream[10:]) == list(range(10))
    assert stream[:10] != stream[10:]
    assert take(Sampler(10, 4, seed=1), 2) != take(Sampler(10, 4, seed=0), 2)


@pytest.mark.parametrize(("size", "batch"), [(1, 6), (5, 12), (13, 6), (24, 6)])
def test_the_sampler_resumes_on_the_next_sample_and_ranks_share_each_batch(size, batch):
    whole = take(Sampler(size, batch, seed=3), 12)
    assert take(Sampler(size, batch, seed=3, start=7 * batch), 5) == whole[7:]
    ranks = [take(Sampler(size, batch, seed=3, rank=rank, ranks=3), 12) for rank in range(3)]
    assert [a + b + c for a, b, c in zip(*ranks, strict=True)] == whole


@pytest.mark.slow
def test_cached_decoded_and_spawned_loading_give_the_same_batches(dataset):
    data = open_dataset(str(dataset))
    vocabulary, order = Vocabulary(data.index.tag_counts()), Sampler(len(data), 12, seed=0)
    cached, plain, spawned = (
        take(batches(data, order, vocabulary, torch.device("cpu"), *how), 5) for how in [(1e9, 0), (0, 0), (0, 2)]
    )
    torch.testing.assert_close(plain, cached, rtol=0, atol=0)
    torch.testing.assert_close(spawned, cached, rtol=0, atol=0)
    first = next(iter(order))[0]
    assert cached[0]["images"][0].permute(1, 2, 0).tolist() == data.read([first])[0][0].tolist()
    assert set(itertools.compress(vocabulary.ids, cached[0]["tags"][0])) == set(data.index.tags(first))


def test_held_pictures_are_not_decoded_again_or_sent_to_workers(dataset, monkeypatch):
    data, chosen = open_dataset(str(dataset)), [7, 3, 39]
    expected, size = data.read(chosen)[0], len(pickle.dumps(data))
    data.hold()
    monkeypatch.setattr(type(data), "read", None)
    ((pictures, samples),) = data.scan(chosen)
    assert (pictures == expected).all() and samples == chosen
    assert len(pickle.dumps(data)) == size


@pytest.mark.parametrize("path", ["shards #1", "shards #1/s-{0..1}.tar", "shards #1/*.tar"])
def test_other_tools_shards_are_read_in_place_and_nothing_is_unpickled(path):
    first = {
        "0.jpg": flat("red", (40, 60), "JPEG"),
        "0.txt": "Red_Hair, smile",
        "0.mask.png": flat("white"),
        "0.pkl": pickle.dumps(MakesFolder()),
        "1.webp": flat("blue", (40, 40), "WEBP"),
        "1.json": json.dumps({"caption": "blue hair", "width": 40}),
        "1.pyd": pickle.dumps(MakesFolder()),
    }
    write_tar("shards #1/s-0.tar", first)
    write_tar("shards #1/s-1.tar", {"ep.01.png": flat("lime"), "ep.02.png": flat("black"), "ep.02.txt": "night"})
    assert colours_and_tags(open_dataset(path)) == [
        ([1, 0, 0], ["red hair", "smile"]),
        ([0, 0, 1], ["blue hair"]),
        ([0, 1, 0], []),
        ([0, 0, 0], ["night"]),
    ]
    assert sorted(path.name for path in Path().rglob("*")) == ["s-0.tar", "s-1.tar", "shards #1"]


def test_a_corrupt_download_yields_to_the_next_sample_with_its_tags(caplog):
    write_tar("s-000.tar", {"0.jpg": b"<html>", "0.txt": "lost", "1.png": flat("red"), "1.txt": "red hair"})
    assert colours_and_tags(open_dataset("s-000.tar")) == [([1, 0, 0], ["red hair"])] * 2
    assert "Skipping" in caplog.text


def test_shards_are_known_by_their_pictures_not_their_names():
    tars = [
        write_tar(f"{n}/0.tar", {"0.bmp": flat(colour, kind="BMP")}) for n, colour in enumerate(["red", "red", "blue"])
    ]
    first, moved, other = (open_dataset(str(tar)).contents for tar in tars)
    assert first == moved != other


def test_a_tar_with_a_table_is_packed_for_its_tags():
    write_tar("faces.tar", {"a.png": flat("red"), "tags.csv": "file,tags\na.png,smile"})
    assert colours_and_tags(open_dataset("faces.tar")) == [([1, 0, 0], ["smile"])]


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("pipe:mkdir unpickled", "not a local path"),
        ("s-{0..1}.tar", "s-1.tar does not exist"),
        ("cut", "cut.tar is truncated"),
        ("zipped", "0.tar.gz is truncated"),
        ("absent", "does not exist"),
    ],
)
def test_shards_that_cannot_be_read_whole_are_named(path, message):
    whole = write_tar("s-0.tar", {"0.png": flat("red"), "1.png": flat("blue")}).read_bytes()
    write_files("cut", {"cut.tar": whole[:1024]})
    zipped = write_tar("zipped/0.tar.gz", {"0.png": flat("red")}, "w:gz")
    zipped.write_bytes(zipped.read_bytes()[:-4])
    with pytest.raises(UserError, match=message):
        open_dataset(path)
    assert not Path("unpickled").exists()


def test_a_plain_folder_is_repacked_when_it_changes():
    write_drawings(Path("pictures"), 2)
    first = open_dataset("pictures")
    assert (len(first), first.resolution) == (2, (32, 32))
    stamp = first.shards[0].path.stat().st_mtime_ns
    assert open_dataset("pictures").shards[0].path.stat().st_mtime_ns == stamp
    Path("pictures/000.png").unlink()
    Path("pictures/001.txt").write_text("edited")
    second = open_dataset("pictures")
    assert (len(second), second.index.tags(0)) == (1, ["edited"])
    assert second.contents != first.contents
    assert first.read([0, 1])[1] == [0, 1] and first.index.tags(1) != ["edited"]


def test_a_dataset_is_checked_against_its_manifest(dataset):
    copy = shutil.copytree(dataset, Path("copy"))
    (copy / "index.npy").unlink()
    assert colours_and_tags(open_dataset("copy")) == colours_and_tags(open_dataset(str(dataset)))
    shard = copy / "shard-000000.tar"
    shard.write_bytes(shard.read_bytes()[:-10240])
    with pytest.raises(UserError, match=r"shard-000000\.tar is missing or truncated"):
        open_dataset("copy")
    manifest = copy / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"anigen_dataset": 1', '"anigen_dataset": 2'))
    with pytest.raises(UserError, match="format version 2"):
        open_dataset("copy")
