import itertools
import random
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import anigen
from anigen.data.loading import holding_out
from anigen.metrics.scoring import SnapshotScorer
from anigen.training import checkpoint, judge, pacing, thinning
from anigen.training.clock import Clock
from anigen.training.loop import TrainingLoop
from anigen.training.run import Run
from anigen.training.scoreboard import Point, Scoreboard
from tests.support.helpers import assert_same_training, progress, refused, table, train_gan, write_drawings
from tests.support.scripted import script_scores


def board(fds, memorising=(), precision=0.5, noise=1):
    """Scores at 1, 2, 3... kimg."""
    return Scoreboard(
        points=[
            Point(images=1000 * kimg, fd=fd, fd_noise=noise, precision=precision, memorising=kimg in memorising)
            for kimg, fd in enumerate(fds, 1)
        ]
    )


def test_the_best_is_the_latest_near_tie_that_does_not_memorise():
    assert board([90, 50, 51.5, 53, 60]).best.images == 3000
    assert board([90, 50, 51.5, 53, 54.5]).best.images == 3000  # ties do not creep upwards
    assert board([90, 50, 20], memorising=[3]).best.images == 2000
    assert board([90, 50], memorising=[1, 2]).best.images == 1000


def test_a_run_stops_on_a_long_plateau_or_on_memorising_twice():
    flat = [90, 70, 60, 50, 50.5, 49.5, 50, 51]
    assert "since 4 kimg" in board(flat).reason_to_stop(0.1) and not board(flat[:-1]).reason_to_stop(0.1)
    assert not board(flat, precision=0).reason_to_stop(0.1) and board(flat, precision=0).reason_to_stop(0.3)
    assert not board([90, 50, 40, 30], memorising=[2, 4]).reason_to_stop(0.9)
    assert "memorise" in board([90, 50, 40], memorising=[2, 3]).reason_to_stop(0)


def test_noise_does_not_stop_a_run_that_improves_by_less_each_score():
    for seed in range(20):
        noisy = random.Random(seed)
        fds = [300 + 900 / kimg**0.5 + noisy.gauss(0, 10) for kimg in range(1, 25)]
        assert not any(board(fds[:seen], noise=10).reason_to_stop(0.5) for seen in range(1, 25))


def test_thinning_leaves_snapshots_all_along_a_long_run():
    kept = []
    for hour in range(1, 501):
        kept.append(hour)
        kept = sorted(set(kept) - set(thinning.thinned(kept, 12, spared=[77])))
    assert len(kept) == 12 and {1, 77, 500} <= set(kept) and kept[1] < 25
    assert max(later - earlier for earlier, later in itertools.pairwise(kept)) < 150


@pytest.mark.parametrize(
    ("each", "minutes", "count"),
    [(0.025, 2, 64), (0.025, 10, 64), (0.025, 600, 512), (0.001, 2, 512), (0.001, 10, 2048)],
)
def test_the_count_suits_the_cost_and_the_length_of_the_run(each, minutes, count):
    assert pacing.count_for(each, Clock(None, minutes, images=1000, seconds=30)) == count
    assert pacing.count_for(each, Clock(2 * minutes, None, images=1000, seconds=30)) == count


def scored(extractor, **more):
    return {"evaluate__count": 4, "evaluate__extractor": extractor, "snapshot_kimg": 0.008} | more


@pytest.fixture
def quick(monkeypatch):
    """Without curves, which take most of a tiny snapshot's time."""
    monkeypatch.setattr("anigen.training.callbacks.metrics_log.MetricsLog.plot", lambda _: None)


@pytest.mark.slow
def test_a_run_without_a_budget_stops_by_itself_and_exports_its_best(dataset, extractor, monkeypatch, capsys, quick):
    script_scores(monkeypatch, [90, 50, 60, 30, 20, 45], memorising=[30, 20])
    run = Run(train_gan(dataset, "run", kimg=None, **scored(extractor, keep_snapshots=3)))
    said = capsys.readouterr().out
    assert "because it has begun to memorise" in said and "at 0.016 kimg, with FD 50.0 (real pictures: about " in said
    assert list(run.snapshots()) == ["0.008", "0.016", "0.04"] and len(list(run.reals.parent.iterdir())) == 5
    assert [anigen.load("run", checkpoint=name).provenance.kimg for name in (None, "last")] == [0.016, 0.04]
    assert run.export.with_name("grid.png").read_bytes() == run.preview(16).read_bytes()
    assert "FD 50.0 (real pictures: " in run.export.with_name("README.md").read_text()

    train_gan(dataset, "run", kimg=None)
    assert progress("run")["images"] == 40 and "begun to memorise" in capsys.readouterr().out
    shutil.copy(run.snapshot(16), mine := run.snapshot(17))
    train_gan(dataset, "run", kimg=0.048)
    assert anigen.load("run").provenance.kimg == 0.048 and mine.exists()


@pytest.mark.slow
def test_another_count_scores_the_best_again_and_leaves_training_alone(dataset, extractor, monkeypatch, quick):
    script_scores(monkeypatch, [50, 40, 35])
    train_gan(dataset, "run", kimg=0.008, **scored(extractor))
    best = anigen.load("run").provenance.hash
    chosen = anigen.load(train_gan(dataset, "run", evaluate__count=6)).provenance
    assert (chosen.hash, chosen.scores["fd"], chosen.scores["method"]["samples"]) == (best, 35, 6)
    assert_same_training("run", train_gan(dataset, "plain"))


@pytest.mark.slow
def test_held_out_pictures_are_never_trained_on_though_the_dataset_grows(extractor, monkeypatch, quick):
    seen, ready = set(), TrainingLoop.ready
    monkeypatch.setattr(
        TrainingLoop, "ready", lambda loop: seen.update(loop.dataset.keys(loop.dataset.kept)) or ready(loop)
    )
    train_gan(write_drawings(Path("faces"), 12, first=50), "run", **scored(extractor, evaluate__held_out=4))
    held = checkpoint.load(Run(Path("run")).checkpoint)["held_out"]
    assert len(held) == 4 and len(seen) == 8
    train_gan(write_drawings(Path("faces"), 20), "run", kimg=0.024)
    assert len(seen) == 28 and not seen & set(held)
    method = anigen.load("run", checkpoint="last").provenance.scores["method"]
    assert (method["references"], method["held_out"]) == (4, True)
    with refused("evaluate.held_out=17: give 0, or from 2 to half of the 32"):
        train_gan("faces", "other", evaluate__held_out=17)


@pytest.mark.parametrize(("own", "mixed", "held"), [(200, 0, 0), (200, 9000, 0), (3400, 0, 340), (50_000, 0, 1024)])
def test_only_a_large_dataset_spares_pictures(own, mixed, held):
    assert holding_out.usual_count(SimpleNamespace(kept=np.arange(own + mixed), own=range(own), clips=[])) == held


@pytest.fixture
def virtual_time(monkeypatch, quick):
    """A step takes 20 seconds, preparing takes 3, and a sample takes 0.01."""
    now, score, prepare, prepared = [0.0], SnapshotScorer.__call__, SnapshotScorer.prepare, []

    def wait(seconds):
        now[0] += seconds

    step = TrainingLoop._inputs
    monkeypatch.setattr("time.perf_counter", lambda: now[0])
    monkeypatch.setattr(TrainingLoop, "_inputs", lambda *given: wait(20) or step(*given))
    monkeypatch.setattr(
        SnapshotScorer, "prepare", lambda *given: wait(3 * (not prepared)) or prepared.append(prepare(*given))
    )
    monkeypatch.setattr(SnapshotScorer, "__call__", lambda *given: wait(0.01 * given[-1]) or score(*given))
    monkeypatch.setitem(judge._EXTRACTING, "cpu", 0.01)


@pytest.mark.slow
@pytest.mark.parametrize(("minutes", "least"), [(2, 1), (5, 3)])
def test_paced_scores_take_under_a_twentieth_of_the_time(dataset, extractor, virtual_time, minutes, least):
    train_gan(dataset, "run", kimg=None, minutes=minutes, evaluate__count="auto", evaluate__extractor=extractor)
    rows = table("run/metrics.csv")
    scores = [row for row in rows if row["fd"]]
    assert len(scores) >= least and len({row["fd_samples"] for row in scores}) == 1
    assert scores[-1]["kimg"] == rows[-1]["kimg"] and all(row["fd_real"] for row in scores)
    assert 3 < sum(float(row["scoring_seconds"] or 0) for row in rows) < 0.05 * 60 * minutes


@pytest.mark.slow
def test_without_the_extractor_a_default_run_says_so_once_and_trains(dataset, virtual_time, capsys):
    Path("empty").mkdir()
    train_gan(dataset, "run", kimg=None, minutes=6, evaluate__count="auto", evaluate__extractor="empty")
    assert capsys.readouterr().err.count("is not scored") == 1 and anigen.load("run").provenance.minutes == 6
