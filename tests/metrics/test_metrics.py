import json
import shutil
from pathlib import Path

import pytest
import torch
from PIL import Image

from anigen.data.loading.opening import open_dataset
from anigen.metrics import distribution
from anigen.metrics.evaluation import Evaluator
from anigen.metrics.neighbours import find_neighbours
from anigen.metrics.scoring import SnapshotScorer
from anigen.models import export
from anigen.pretrained.features import Extractor
from tests.support.helpers import command, refused, table, train, write_drawings
from tests.support.scripted import script_scores

CPU = torch.device("cpu")


def pictures_of(path):
    dataset = open_dataset(str(path), (16, 16))
    return torch.from_numpy(dataset.read(range(len(dataset)))[0]).permute(0, 3, 1, 2)


def test_frechet_distance_of_a_shifted_and_scaled_copy():
    real = torch.randn(500, 6, dtype=torch.float64) @ torch.randn(6, 6, dtype=torch.float64)
    real -= real.mean(0)
    assert distribution.frechet_distance(real, real) == pytest.approx(0, abs=1e-5)
    assert distribution.frechet_distance(real, 3 * real + 2) == pytest.approx(6 * 4 + 4 * real.var(0).sum().item())


def test_kid_by_hand():
    real, fake = torch.tensor([[0.0], [1.0]]), torch.tensor([[1.0], [2.0]])
    assert distribution.kernel_distance(real, fake) == pytest.approx(1 + 27 - 2 * (1 + 1 + 8 + 27) / 4)


def test_precision_sees_junk_and_recall_sees_a_missing_mode():
    line = torch.arange(20.0)[:, None]
    both = torch.cat([line, line + 1000])
    assert distribution.precision_recall(both, line + 0.5) == (1.0, 0.5)
    assert distribution.precision_recall(line + 0.5, both) == (0.5, 1.0)


def test_neighbours_are_found_across_chunks_and_mirrors():
    gallery = torch.randint(0, 200, (20, 3, 32, 32), dtype=torch.uint8)
    chunks = [(gallery[:7], list(range(7))), (gallery[7:], list(range(7, 20)))]
    queries = torch.stack([gallery[3] + 51, gallery[15].flip(2)])
    found = find_neighbours(queries, chunks)
    assert found.samples[:, 0].tolist() == [3, 15]
    assert found.distances[:, 0].tolist() == pytest.approx([0.2, 0], abs=1e-3)
    assert 15 not in find_neighbours(queries, chunks, exclude=torch.tensor([-1, 15])).samples[1]


def test_copies_are_called_memorising_and_new_pictures_or_a_blur_are_not(dataset, caplog):
    judge = SnapshotScorer(open_dataset(str(dataset)), "", CPU).watch
    seen, unseen = pictures_of(dataset), pictures_of(write_drawings(Path("unseen"), 20, first=500))
    assert not judge(seen.float().mean(0, keepdim=True).byte())["memorising"]
    assert not judge(unseen)["memorising"]
    assert "memorising" not in caplog.text
    scores = judge(torch.cat([unseen[:12], seen[:4].flip(3).clamp(10, 245)]))
    assert (scores["copies"], scores["memorising"]) == (0.25, True)
    assert "memorising: 25%" in caplog.text


def spread(count):
    """Features of which a few hold most of the variance."""
    return torch.randn(count, 48) / torch.arange(1, 49).sqrt()


@pytest.mark.parametrize("count", [24, 400])
def test_the_noise_of_fd_is_within_a_factor_of_two_of_its_spread(count):
    real, draws = spread(100), [0.8 * spread(count) + 0.1 for _ in range(60)]
    seen = torch.tensor([distribution.frechet_distance(real, fake) for fake in draws]).std()
    assert 0.5 < sum(distribution.frechet_noise(real, fake) for fake in draws[:10]) / 10 / seen < 2


@pytest.mark.parametrize(("references", "samples"), [(32, 256), (600, 400), (600, 64)])
def test_the_floor_from_too_few_pictures_is_near_that_from_enough(references, samples):
    true = sum(distribution.frechet_distance(spread(references), spread(samples)) for _ in range(20)) / 20
    assert distribution.frechet_floor(spread(references), references, samples) == pytest.approx(true, rel=0.2)


def test_real_pictures_score_better_than_noise(dataset, extractor):
    evaluator = Evaluator(open_dataset(str(dataset)), Extractor(str(extractor), CPU))
    seen = pictures_of(dataset)
    same, noise = (evaluator([pictures], 40).scores for pictures in (seen, torch.randint_like(seen, 256)))
    assert (same["fd"], same["nearest"]) == pytest.approx((0, 0), abs=1e-3)
    assert (same["precision"], same["recall"], same["copies"]) == (1, 1, 1)
    assert noise["fd"] > 0.02 and noise["recall"] < 0.5 and noise["nearest"] > noise["nearest_real"] > 0


def test_evaluate_records_its_method_and_keeps_other_reports(trained, extractor):
    for count in (4, 6):
        command("evaluate", run=trained, count=count, steps=2, extractor=extractor, out="reports")
    methods = [json.loads(path.read_text())["method"] for path in Path("reports").glob("*.json")]
    assert sorted((m["samples"], m["references"], m["extractor"], m["sampling"]["guidance"]) for m in methods) == [
        (4, 40, "small-dino", 1),
        (6, 40, "small-dino", 1),
    ]
    assert {Image.open(path).size for path in Path("reports").glob("*-nearest.png")} == {(768, 96), (768, 192)}


@pytest.mark.slow
def test_a_run_keeps_its_best_snapshot_across_a_resume(dataset, extractor, monkeypatch):
    script_scores(monkeypatch, [30, 10, 20])
    for kimg in (0.016, 0.024):
        run = train(dataset, "run", kimg=kimg, snapshot_kimg=0.008, evaluate__count=4, evaluate__extractor=extractor)
    assert [float(row["fd"]) for row in table(run / "metrics.csv") if row["fd"]] == [30, 10, 20]
    best = export.describe(run / "checkpoints" / "best.safetensors").provenance
    assert (best.kimg, best.scores["method"]["samples"]) == (0.016, 4)


def test_an_extractor_that_cannot_load_stops_a_run_before_it_trains(dataset, extractor):
    shutil.copytree(extractor, "broken", ignore=shutil.ignore_patterns("*.safetensors"))
    with refused("Cannot load evaluate.extractor=broken"):
        train(dataset, "run", evaluate__count=4, evaluate__extractor="broken")
    assert not Path("run").exists()
