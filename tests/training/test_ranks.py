"""Two processes, started as a cluster starts them, against one."""

import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import anigen
from tests.support.helpers import GAN, ROOT, VIDEO, VQGAN, assert_same_training, progress, refused, train, train_video


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def run_ranks(jobs, lines, environments=({}, {})):
    Path("jobs.json").write_text(json.dumps(jobs, default=str))
    shared = os.environ | {"PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1"}
    ranks = [subprocess.Popen(line, env=shared | own) for line, own in zip(lines, environments, strict=True)]
    try:
        assert [rank.wait(400) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.terminate()


def assert_replicas_identical(run):
    torch.testing.assert_close(*(torch.load(f"{run}-{rank}.pt") for rank in (0, 1)), rtol=0, atol=0)


@pytest.fixture(scope="module")
def recipes(dataset, shots, tokeniser):
    video = VIDEO | {"model__vqgan": tokeniser, "model__previous": 1, "model__own_steps": "[0,2]"}
    return {
        "gan": (dataset, GAN | {"model__ada_kimg": 1}),
        "vqgan": (shots, VQGAN | {"model__quantiser": "codebook", "model__codes": 64, "model__lr": 1e-4}),
        "video": (shots, video),
        "sharded": (shots, video | {"model__optimizer": "adamw", "model__layers": 3}),
    }


@pytest.fixture(scope="module")
def two_machines(recipes, extractor, tmp_path_factory):
    """Under torchrun, each run continues from one process's first step. The sharded one also stops and continues."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("ranks"))
        jobs, two = [], {"trainer__num_nodes": 2, "kimg": 0.024}
        for name, (data, settings) in recipes.items():
            train(data, name, **settings | {"kimg": 0.008})
            jobs.append((data, name, settings | two | {"trainer__shard": name == "sharded"}))
        data, _, settings = jobs[-1]
        jobs += [(data, "fresh", settings | {"kimg": kimg}) for kimg in (0.016, 0.024)]
        frozen = {"model__lr": 1e-12, "kimg": 0.8, "early_stop": True, "snapshot_kimg": 0.08}
        frozen |= {"evaluate__count": 4, "evaluate__extractor": extractor}
        jobs += [(recipes["gan"][0], "flat", GAN | two | frozen)] * 2
        launcher = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--master-addr=127.0.0.1"]
        launcher.append(f"--master-port={free_port()}")
        run_ranks(jobs, [[*launcher, f"--node-rank={node}", "-m", "tests.support.rank"] for node in (0, 1)])
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gan", "vqgan", "video", "sharded"])
def test_replicas_stay_identical_and_match_one_process(two_machines, recipes, name):
    data, settings = recipes[name]
    assert_replicas_identical(two_machines / name)
    assert_same_training(two_machines / name, train(data, "one", **settings | {"kimg": 0.024}), tolerance=5e-3)
    assert (
        progress(train(data, shutil.copytree(two_machines / name, "back"), **settings | {"kimg": 0.032}))["images"]
        == 32
    )


@pytest.mark.slow
def test_all_ranks_stop_on_a_plateau_and_stay_stopped(two_machines):
    assert progress(two_machines / "flat")["images"] == 320  # the first score, and three that are no better
    assert_replicas_identical(two_machines / "flat")


@pytest.mark.slow
def test_a_sharded_run_splits_its_weights_and_exports_them_whole(two_machines, recipes):
    data, settings = recipes["sharded"]
    one = anigen.load(train(data, "one", **settings | {"kimg": 0.024}))
    exported = anigen.load(two_machines / "fresh")
    torch.testing.assert_close(exported.state_dict(), one.state_dict(), atol=1e-3, rtol=0)
    whole, split = (sum(each.numel() for each in part.parameters()) for part in (one, one.predictor))
    assert int((two_machines / "fresh-1.held").read_text()) == pytest.approx(2 * (whole - split / 2), abs=0.05 * split)


@pytest.mark.slow
def test_under_slurm(dataset):
    slurm = {
        "SLURM_NTASKS": "2",
        "SLURM_NTASKS_PER_NODE": "2",
        "SLURM_JOB_NAME": "test",
        "SLURM_NODEID": "0",
        "SLURM_JOB_ID": "1",
    }
    slurm |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    settings = {"kimg": 0.024, "model__dropout": 0}
    tasks = [slurm | {"SLURM_PROCID": str(i), "SLURM_LOCALID": str(i)} for i in (0, 1)]
    run_ranks(
        [(dataset, "two", settings | {"trainer__devices": 2})],
        [[sys.executable, "-m", "tests.support.rank"]] * 2,
        tasks,
    )
    assert_replicas_identical("two")
    assert_same_training("two", train(dataset, "one", **settings), tolerance=2e-3)


def test_sharding_mistakes(dataset, shots, tokeniser):
    with refused("Raise trainer.devices"):
        train_video(shots, "run", tokeniser, trainer__shard=True)
    with refused("needs model.optimizer=adamw"):
        train_video(shots, "run", tokeniser, trainer__shard=True, trainer__devices=2)
    with refused("is for model=video"):
        train(dataset, "run", trainer__shard=True, trainer__devices=2)
