"""What an earlier release stored must open whole. Each folder of tests/stored is frozen: add one for a new format."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import anigen
from anigen.data.opening import open_dataset
from tests.helpers import command, packed, progress

STORED = pytest.mark.parametrize("stored", sorted((Path(__file__).parent / "stored").iterdir()), ids=lambda p: p.name)


@STORED
def test_a_stored_dataset_opens(stored):
    dataset, samples = open_dataset(str(stored / "data")), list(packed(stored / "data").values())
    assert dataset.read(range(4))[0].tolist() == [sample["pixels"].tolist() for sample in samples]
    assert [dataset.index.tags(i) for i in range(4)] == [sample["tags"] for sample in samples]


@STORED
def test_a_stored_export_draws_what_it_drew(stored):
    options = {"steps": 4, "solver": "dpm++", "guidance": 2, "interval": (0, 1000)}
    (picture,) = anigen.load(stored / "run", device="cpu").sample("glasses", seeds=0, **options)
    assert np.abs(np.asarray(picture).astype(int) - Image.open(stored / "000000.png")).max() <= 1


@STORED
def test_a_stored_run_continues(stored):
    shutil.copytree(stored, ".", dirs_exist_ok=True)
    command("train", run="run", kimg=0.2, logger="none", trainer__accelerator="cpu")
    adam = progress("run")["steps"][0]["optimizers"][0]
    assert adam[0]["step"] == 50  # 40 of them were stored
