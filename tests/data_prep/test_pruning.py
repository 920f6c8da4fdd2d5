"""`rank`, `prune`, and pruning within a run."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import anigen
from anigen.data.imaging.tensors import to_float
from anigen.data.loading.dataset import Dataset
from anigen.data.loading.opening import open_dataset
from anigen.metrics.outliers import Mahalanobis, NeighbourDistance
from anigen.metrics.ranking import Scorer
from tests.support import foreign_files
from tests.support.helpers import (
    GAN,
    assert_same_training,
    command,
    packed,
    progress,
    refused,
    samples_of,
    start_training,
    table,
    train,
    train_gan,
    write_drawings,
    write_tar,
)

ROUNDS = {"prune": "rounds", "prune__rounds": 2, "prune__every_kimg": 0.024, "prune__fraction": 0.1}


@pytest.fixture
def data(dataset, gan):
    """A ranked copy of the 40 drawings."""
    shutil.copytree(dataset, "data")
    command("rank", run=gan, data="data", pretrained=False)
    return Path("data")


@pytest.fixture
def trained_on(monkeypatch):
    """The samples of each batch, with data.cache_gb=0."""
    read, batches = Dataset.read_job, []
    monkeypatch.setattr(Dataset, "read_job", lambda self, job: (batches.append(job[0]), read(self, job))[1])
    return batches


def ranked(folder="data"):
    return [row["key"] for row in table(Path(folder, "ranking.csv"))]


def excluded(folder="data"):
    dataset = open_dataset(str(folder))
    return {dataset.key(i) for i in dataset.excluded}


def test_the_distances_against_known_answers():
    line = torch.arange(9.0)[:, None]
    found = NeighbourDistance(line)(torch.tensor([[0.0], [0.0], [20]]), torch.tensor([0, -1, -1]))
    assert (found * line.std(correction=0)).tolist() == pytest.approx([5, 4, 16], rel=0.01)
    points = torch.randn(20_000, 2) @ torch.tensor([[1.0, 1], [-0.5, 0.5]])
    found = Mahalanobis(points)(torch.tensor([[3.0, 3], [-1, 1]]), torch.tensor([-1, -1]))
    assert found.tolist() == pytest.approx([3, 2], rel=0.03)


def test_a_reference_scores_as_it_would_from_outside():
    points = torch.randn(300, 100)
    inside = Mahalanobis(points)(points[:1], torch.tensor([0]))
    assert inside == pytest.approx(Mahalanobis(points[1:])(points[:1], torch.tensor([-1])), rel=0.02)


def test_the_ranking_names_each_sample_once_and_the_most_suspect_first(data):
    rows = table(data / "ranking.csv")
    assert {row["source"]: row["key"] for row in rows} == {name: each["key"] for name, each in packed(data).items()}
    scores = [float(row["score"]) for row in rows]
    assert len(rows) == 40 and scores == sorted(scores, reverse=True)


@pytest.mark.slow
def test_the_logit_is_the_one_that_training_sees(dataset, gan):
    model, pictures = anigen.load(gan, device="cpu"), torch.from_numpy(open_dataset(str(dataset)).read(range(4))[0])
    pictures, tags = pictures.permute(0, 3, 1, 2), torch.zeros(4, 0)
    torch.testing.assert_close(
        model.discriminator_features(pictures)(pictures, tags).logits, model.discriminator(to_float(pictures), tags, 4)
    )


@pytest.mark.parametrize("score", ["combined", "low_logit"])
def test_a_score_does_not_depend_on_its_batch(dataset, tagged_gan, monkeypatch, score):
    monkeypatch.setattr("anigen.metrics.ranking.REFERENCES", 30)
    model, pictures = anigen.load(tagged_gan, device="cpu"), open_dataset(str(dataset))
    one, seven = (Scorer(model, pictures, score, batch) for batch in (1, 7))
    assert one.ranking().samples == seven.ranking().samples and sorted(one.ranking().samples) == list(range(40))
    assert one.ranking().scores == pytest.approx(seven.ranking().scores, abs=1e-3)
    x, tags = torch.randint(256, (5, 3, 16, 16), dtype=torch.uint8), [["blue hair"]] * 5
    assert seven(x, tags)[3].item() == pytest.approx(seven(x[3:4], tags[:1]).item(), rel=1e-3)


@pytest.mark.slow
def test_the_logits_tails_are_opposites(data, gan):
    orders = {}
    for score in ("low_logit", "high_logit", "both_logits"):
        command("rank", run=gan, data=data, score=score, out=score, pretrained=False)
        orders[score] = ranked(score)
    assert orders["low_logit"] == orders["high_logit"][::-1]
    assert orders["both_logits"][0] in (orders["low_logit"][0], orders["high_logit"][0])


@pytest.mark.slow
def test_planted_junk_comes_first():
    folder, rng = write_drawings(Path("pictures"), 200, resolution=16), np.random.default_rng(0)
    Image.fromarray(rng.integers(0, 256, (16, 16, 3), np.uint8)).save(folder / "junk noise.png")
    Image.new("RGB", (16, 16), "black").save(folder / "junk black.png")
    Image.open(folder / "000.png").convert("L").save(folder / "junk grey.png")
    command("pack", source=folder, out="data", resolution=16)
    command("rank", run=train_gan("data", "run", kimg=2.4, model__path_weight=0), pretrained=False)
    assert sum(row["source"].startswith("junk") for row in table("data/ranking.csv")[:5]) == 3


def test_an_import_ranks_other_tools_shards():
    command("import_", str(foreign_files.write_nvidia("a.pkl")), out="run")
    tar = write_tar("a.tar", {path.name: path.read_bytes() for path in write_drawings(Path("pictures"), 9).iterdir()})
    with refused("not a packed dataset"):
        command("rank", run="run", data=tar, pretrained=False)
    command("rank", run="run", data=tar, out="out", pretrained=False)
    assert len(set(ranked("out"))) == 9


@pytest.mark.slow
def test_a_ranking_applies_once_and_rounds_can_be_undone(data, gan, capsys):
    shard, first = (data / "shard-000000.tar").read_bytes(), ranked()
    for _ in range(2):
        command("prune", data=data, fraction=0.1)
        assert excluded() == set(first[:4])
    said = capsys.readouterr().out
    assert "applied already" in said and "The tags that lose most" in said
    command("rank", run=gan, data=data, pretrained=False)
    command("prune", data=data, count=3)
    assert len(ranked()) == 36 and excluded() == {*first[:4], *ranked()[:3]}
    command("prune", data=data, undo=1)
    assert excluded() == set(ranked()[:3])
    command("prune", data=data, undo=True)
    assert not excluded() and (data / "shard-000000.tar").read_bytes() == shard


def test_the_tags_that_lose_most_are_counted(data, capsys):
    red = [each["key"] for each in samples_of(data) if "red hair" in each["tags"]]
    Path("list.csv").write_text("key,decision\n" + "".join(f"{key},drop\n" for key in red))
    command("prune", data=data, list="list.csv")
    assert f"most:\n  100.0%  red hair ({len(red)} of {len(red)})" in capsys.readouterr().out


def test_decisions_drop_and_spare(data):
    keys = ranked()
    Path("list.csv").write_text(f"\ufeffKey;Decision\r\n{keys[0]};Keep\r\n{keys[9]};drop\r\n{keys[8]};\r\n")
    command("prune", data=data, list="list.csv", count=2)
    assert excluded() == {keys[1], keys[2], keys[9]}


@pytest.mark.slow
def test_exclusions_follow_their_samples_when_the_dataset_grows(gan):
    command("pack", source=write_drawings(Path("pictures"), 10, first=5), out="data", resolution=16)
    command("rank", run=gan, data="data", pretrained=False)
    command("prune", data="data", count=2)
    before = excluded()
    command("pack", source=write_drawings(Path("pictures"), 5), out="data")
    assert excluded() == before
    with refused("older than the contents"):
        command("prune", data="data", count=2)


def test_a_compacted_copy_lacks_only_the_excluded(data):
    command("prune", data=data, count=5, compact="copy")
    command("prune", data=data, compact="copy")
    assert [each["key"] for each in samples_of("copy")] == [
        e["key"] for e in samples_of(data) if e["key"] not in excluded()
    ]
    command("prune", data=data, undo="last")
    with refused("not empty"):
        command("prune", data=data, compact="copy")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"fraction": 5}, "fraction=5"),
        ({"fraction": 0.1, "count": 2}, "Give one of"),
        ({"count": 40}, "exclude all 40"),
        ({"undo": 1}, "has 0 rounds"),
        ({"list": "data/ranking.csv"}, "holds no decisions"),
        ({"list": "mangled.csv"}, r"such as 1.2E\+15"),
        ({"count": 1, "ranking": "absent.csv"}, "Run `rank` first"),
        ({"compact": "data"}, "another folder"),
        ({"data": "."}, "not a dataset"),
    ],
)
def test_pruning_mistakes(data, settings, message):
    Path("mangled.csv").write_text(f"key,decision\n{ranked()[0]},drop\n1.2E+15,drop\n")
    with refused(message):
        command("prune", **{"data": data} | settings)
    assert not excluded()


@pytest.mark.slow
def test_only_a_gan_ranks_and_a_changed_ranking_is_not_applied(data, trained):
    with refused("no discriminator"):
        command("rank", run=trained, data=data, pretrained=False)
    with refused("has none"):
        train(data, "run", prune="rounds")
    with refused("too few for 5 rounds"):
        train_gan(data, "run", prune="rounds", prune__fraction=0.5)
    (data / "ranking.csv").write_text("key,source,score\n")
    with refused("has been changed"):
        command("prune", data=data, count=1)


@pytest.mark.parametrize("family", [{}, GAN], ids=["diffusion", "stylegan"])
@pytest.mark.slow
def test_a_resumed_run_goes_on_without_the_pruned_and_says_so(data, trained_on, capsys, family):
    train(data, "run", **family)
    command("prune", data=data, count=8)
    shutil.copytree("run", "cached")
    train(data, "run", kimg=0.096, data__cache_gb=0, **family)
    assert {i for batch in trained_on for i in batch} == set(open_dataset("data").kept)
    assert "now has 8 pruned samples" in capsys.readouterr().out
    assert_same_training("run", train(data, "cached", kimg=0.096, **family))


@pytest.mark.slow
def test_rounds_exclude_within_the_run_and_can_be_applied_to_the_dataset(data, trained_on):
    run = train_gan(data, "run", kimg=0.12, data__cache_gb=0, **ROUNDS)
    first, second = (each["samples"] for each in progress(run)["rounds"])
    assert [list(first), list(second)] == [ranked(run / f"pruning/round-{n}")[:4] for n in (1, 2)]
    assert not set(first.values()) & {i for batch in trained_on[3:] for i in batch}
    assert {i for batch in trained_on[6:] for i in batch} == set(range(40)) - {*first.values(), *second.values()}
    assert Image.open(run / "pruning/round-2/sheet.png").size == (192, 192) and not excluded()
    command("prune", data=data, list=run / "pruning/decisions.csv")
    assert excluded() == {*first, *second}


@pytest.mark.slow
def test_rounds_survive_resuming_and_leave_the_evaluation_reference(dataset, extractor):
    for kimg in (0.024, 0.04, 0.08):
        train_gan(dataset, "parts", kimg=kimg, **ROUNDS)
    scored = {"evaluate__count": 4, "evaluate__extractor": extractor}
    whole = train_gan(dataset, "whole", kimg=0.08, data__cache_gb=0, data__workers=1, **ROUNDS, **scored)
    assert_same_training("parts", whole)
    assert progress("parts")["rounds"] == progress(whole)["rounds"]
    assert anigen.load(whole).provenance.scores["method"]["references"] == 40


@pytest.mark.slow
def test_two_processes_prune_as_one_does(dataset):
    settings = {**GAN, **ROUNDS, "kimg": 0.064, "model__lr": 1e-4}
    with start_training(dataset, "two", trainer__devices=2, **settings) as process:
        output, _ = process.communicate(timeout=300)
    assert process.returncode == 0 and output.count("Pruning round") == 2, output
    assert progress("two")["rounds"] == progress(train(dataset, "one", **settings))["rounds"]
    assert_same_training("two", "one", tolerance=0.01)


@pytest.mark.slow
def test_sampling_keeps_the_best_of_many(dataset, gan):
    command("sample", run=gan, seeds="10-19", keep=3, score="low_logit", out="out", device="cpu")
    model, reals = anigen.load(gan, device="cpu"), torch.from_numpy(open_dataset(str(dataset)).read(range(40))[0])
    pictures = torch.from_numpy(np.stack(model.sample(seeds="10-19"))).permute(0, 3, 1, 2)
    best = (
        10
        + model.discriminator_features(reals.permute(0, 3, 1, 2))(pictures, torch.zeros(10, 0)).logits.topk(3).indices
    ).tolist()
    assert sorted(int(path.stem) for path in Path("out").glob("0*.png")) == sorted(best)
    assert json.loads(Image.open("out/grid.png").info["parameters"])["seeds"] == best
