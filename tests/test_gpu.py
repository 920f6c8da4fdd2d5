"""The commands on an NVIDIA card."""

import numpy as np
import pytest
import torch

import anigen
from tests.helpers import refused, table, train

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA card")


def losses(run):
    return [float(row["loss"]) for row in table(run / "metrics.csv") if row["loss"]]


@pytest.mark.parametrize(
    "form",
    [
        {},
        {"trainer__precision": "fp16"},
        {"trainer__gradient_checkpointing": True},
        {"data__cache_gb": 0, "data__workers": 2},
    ],
    ids=str,
)
def test_training_and_resuming_follow_the_eager_losses(dataset, form):
    train(dataset, "other", trainer__accelerator="cuda", kimg=0.064, **form)
    other = train(dataset, "other", trainer__accelerator="cuda", kimg=0.16, **form)
    eager = train(dataset, "eager", trainer__accelerator="cuda", trainer__graph=False, kimg=0.16)
    assert losses(other) == pytest.approx(losses(eager), rel=0.01)
    assert losses(eager)[-1] < 0.9 * losses(eager)[0]


def test_a_run_moves_between_the_card_and_the_cpu(dataset):
    for number, device in enumerate(["cuda", "cpu", "cuda"], 1):
        run = train(dataset, "run", trainer__accelerator=device, kimg=0.032 * number)
    assert len(losses(run)) == 3


def test_graphed_sampling_matches_the_cpu_and_does_not_depend_on_the_other_seeds(trained):
    model = anigen.load(trained, device="cuda")
    pictures = np.stack(model.sample("blue hair", seeds="0-5"))
    assert np.array_equal(model.sample("blue hair", seeds=5)[0], pictures[5])
    assert np.abs(np.stack(model.cpu().sample("blue hair", seeds="0-5")).astype(int) - pictures).mean() < 2


def test_the_memory_cap_gives_advice(dataset):
    try:
        with refused("Out of memory.*trainer.accumulate"):
            train(dataset, "run", trainer__accelerator="cuda", trainer__memory_gb=0.5, resolution=128, batch=512)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
