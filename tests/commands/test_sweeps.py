import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from PIL import Image
from submitit.core.utils import FailedJobError

import anigen
from anigen.commands.cli import sweep_jobs, sweep_scores, sweeps
from tests.support.helpers import (
    GAN,
    SMALL,
    arguments,
    assert_same_training,
    command,
    progress,
    refused,
    start_training,
    table,
    train,
    wait_for,
    write_files,
)


@pytest.mark.slow
def test_a_failed_job_harms_no_other_and_a_repeat_skips_the_finished(dataset, monkeypatch, capfd):
    settings = {"model__lr": "1e-9,-1,1e-2", "kimg": 0.064, "logger": "wandb", "rank_by": "loss"}
    with refused("1 of 3 jobs failed"):
        train(dataset, "sweep", "-m", **settings)
    rows = table("sweep/sweep.csv")
    assert [(row["job"], row["metric"], row["status"]) for row in rows] == [
        ("model.lr-0.01", "loss", "finished"),
        ("model.lr-1e-09", "loss", "finished"),
        ("model.lr--1", "", "exit status 1"),
    ]
    output = capfd.readouterr()
    assert "model.lr=-1" in output.err and f"loss {float(rows[0]['value']):.5g}" in output.out
    assert re.search(r"anigen sample run=sweep/model.lr-0.01 ", output.out)
    assert len({path.name for path in Path("sweep").glob("*/wandb/offline-run-*/*.wandb")}) == 2
    assert Image.open("sweep/sweep.png").height > 2 * 384
    assert_same_training("sweep/model.lr-0.01", train(dataset, "alone", kimg=0.064, model__lr=1e-2))

    started = []
    monkeypatch.setattr(sweeps, "_train", lambda values: started.append(values["model"]["lr"]) or 0)
    train(dataset, "sweep", "-m", **settings | {"rank_by": "nearest"})
    assert started == [-1] and table("sweep/sweep.csv")[0]["metric"] == "nearest"


@pytest.fixture
def in_process(monkeypatch):
    """Jobs without the seconds that a new process takes."""
    monkeypatch.setattr(sweeps, "_train", lambda values: sweeps.train_and_score(values) or 0)


@pytest.mark.slow
def test_every_model_is_swept_and_higher_scores_lead(dataset, shots, tokeniser, in_process):
    from tests.support.helpers import VIDEO, VQGAN

    for name, data, settings in [
        ("gan", dataset, GAN | {"rank_by": "nearest"}),
        ("vqgan", shots, VQGAN),
        ("video", shots, VIDEO | {"model__vqgan": tokeniser}),
    ]:
        train(data, name, "-m", seed="1,2", **settings)
        rows = table(f"{name}/sweep.csv")
        values = [float(row["value"]) for row in rows]
        assert {row["job"] for row in rows} == {"seed-1", "seed-2"} and values == sorted(values, reverse=name != "gan")


@pytest.mark.slow
def test_image_models_are_ranked_by_fd_once_the_extractor_is_there(dataset, extractor, in_process, monkeypatch, capsys):
    monkeypatch.setattr(sweep_scores, "_COUNTS_ON_CPU", (8, 16))
    settings = GAN | {"seed": "1,2", "evaluate__extractor": Path("dino").absolute()}
    train(dataset, "sweep", "-m", **settings)
    assert "Nothing ranks" in capsys.readouterr().out and {row["metric"] for row in table("sweep/sweep.csv")} == {""}
    shutil.copytree(extractor, "dino")
    train(dataset, "sweep", "-m", **settings)
    first, second = rows = table("sweep/sweep.csv")
    direct = anigen.evaluate(f"sweep/{first['job']}", count=8, references=16, extractor=extractor).scores
    assert float(first["value"]) == direct["fd"] < float(second["value"])
    assert f"(real pictures: {direct['fd_real']:.1f})" in capsys.readouterr().out
    assert [each.details["fd_real"] for each in sweeps._earlier(Path("sweep"))] == [direct["fd_real"]] * len(rows)


def test_a_job_that_memorises_comes_last():
    results = [sweeps.Result("copier", None, "fd", 1, {"memorising": True}), sweeps.Result("honest", None, "fd", 9)]
    assert [each.name for each in sweeps._ranked(results)] == ["honest", "copier"]


def test_a_job_that_was_recorded_as_unscored_by_default_continues():
    record = {"swept": "job", "settings": {"kimg": 1, "evaluate.count": 0}}
    write_files(Path("sweep", sweep_jobs.RECORDS), {"job.json": json.dumps(record)})
    asked = {"kimg": 1, "evaluate": {"count": None}, "early_stop": None, "previews": [], "dry_run": True}
    assert sweep_jobs.folder_for(asked, Path("sweep"), "job").name == "job"


@pytest.mark.slow
def test_sweeps_that_differ_in_a_fixed_setting_keep_their_own_jobs_and_rows(dataset, in_process):
    def sweep(**fixed):
        train(dataset, "sweep", "-m", **{"model__lr": "choice(0.01)", "kimg": 0.024, "rank_by": "loss"} | fixed)
        return {row["job"]: row["value"] for row in table("sweep/sweep.csv")}

    first = sweep(model__dropout=0.3)
    sweep(model__dropout=0.3, kimg=0.008)
    rows = sweep()
    assert rows.keys() == {"model.lr-0.01", "model.lr-0.01_kimg-0.008", "model.lr-0.01_model.dropout-None"}
    assert rows.items() >= first.items() and len(set(rows.values())) == 3
    assert sweep(model__dropout=0.3, kimg=0.032, dry_run=True) == rows

    assert sweep(model__dropout=0.3, kimg=0.032).keys() == rows.keys()
    assert [progress(f"sweep/{job}")["images"] for job in sorted(rows)] == [32, 8, 24]


@pytest.mark.slow
def test_jobs_without_a_record_are_known_by_their_runs(dataset, in_process):
    train(dataset, "sweep/seed-1", seed=1)
    train(dataset, "sweep", "-m", seed="choice(1)", batch=4, rank_by="loss")
    train(dataset, "sweep", "-m", seed="choice(1)", kimg=0.024, rank_by="loss")
    assert [progress(f"sweep/{job}")["images"] for job in ("seed-1", "seed-1_batch-4")] == [24, 16]


@pytest.mark.slow
@pytest.mark.skipif(os.name == "nt", reason="Windows has no SLURM")
def test_a_preempted_job_saves_before_it_is_queued_again(dataset):
    """SLURM sends SIGUSR2 to every process of the step, where submitit's handler queues the job again."""
    requeue = "lambda *_: print('requeued with', os.listdir('sweep/seed-1/checkpoints'), flush=True)"
    start = f"import os, signal, anigen.__main__; signal.signal(signal.SIGUSR2, {requeue}); anigen.__main__.main()"
    settings = SMALL | {"data__path": dataset, "run": "sweep", "seed": "1,2", "kimg": 1000}
    line = [sys.executable, "-c", start, "train", "-m", *arguments(**settings, data__cache_gb=0, data__workers=1)]
    metrics = Path("sweep/seed-1/metrics.csv")
    with subprocess.Popen(
        line, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, process_group=0
    ) as process:
        wait_for(lambda: metrics.exists() and table(metrics), process)
        os.killpg(process.pid, signal.SIGUSR2)
        output, _ = process.communicate(timeout=120)
    assert re.search(r"Stopped and saved.*\nrequeued with.*last\.ckpt", output) and "Traceback" not in output, output
    assert process.returncode == 128 + signal.SIGUSR2 and not Path("sweep/seed-2").exists()


@pytest.mark.slow
def test_optuna_chooses_the_values_and_chooses_them_again(dataset, in_process, capsys):
    settings = {"sweep": "optuna", "hydra__sweeper__n_trials": 3, "model__lr": "tag(log,interval(1e-5,1e-2))"}
    settings["rank_by"] = "loss"
    train(dataset, "sweep", "-m", **settings)
    rates = [yaml.safe_load(path.read_text())["model"]["lr"] for path in Path("sweep").glob("*/config.yaml")]
    assert len(set(rates)) == 3 and all(1e-5 <= rate <= 1e-2 for rate in rates) and len(table("sweep/sweep.csv")) == 3
    capsys.readouterr()
    train(dataset, "sweep", "-m", **settings)
    assert capsys.readouterr().out.count("has finished already") == 3


@pytest.mark.slow
def test_submitit_runs_the_jobs_and_slurm_gets_a_task_for_each_device(dataset, monkeypatch):
    train(dataset, "sweep", "-m", launcher="local", seed="choice(3)", rank_by="loss")
    assert_same_training("sweep/seed-3", train(dataset, "alone", seed=3))
    assert [row["job"] for row in table("sweep/sweep.csv")] == ["seed-3"]

    Path("bin").mkdir()
    for name in ("sbatch", "srun"):  # a stand-in that keeps the script, and refuses it
        Path("bin", name).write_text('#!/bin/sh\ncp "$1" script.sh; exit 1\n')
        Path("bin", name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path('bin').resolve()}{os.pathsep}{os.environ['PATH']}")
    with pytest.raises(FailedJobError):
        train(dataset, "queued", "-m", launcher="slurm", seed="1,2", trainer__devices=2, trainer__num_nodes=3)
    options = {"--nodes=3", "--ntasks-per-node=2", "--gpus-per-node=2"}
    assert options <= set(Path("script.sh").read_text().split())


@pytest.mark.slow
def test_jobs_on_two_processes_keep_to_their_own_values(dataset, extractor):
    settings = {"kimg": 0.024, "model__dropout": 0, "evaluate__count": 4, "evaluate__extractor": extractor}
    with refused("1 of 2 jobs failed"):
        train(dataset, "sweep", "-m", batch="7,8", trainer__devices=2, **settings)
    assert_same_training("sweep/batch-8", train(dataset, "one", **settings), tolerance=2e-3)
    assert table("sweep/sweep.csv")[0]["metric"] == "fd"


@pytest.mark.slow
@pytest.mark.skipif(os.name == "nt", reason="Windows cannot send these to one process")
@pytest.mark.parametrize("number", [signal.SIGINT, getattr(signal, "SIGKILL", 9)])
def test_when_the_sweep_ends_its_job_saves_and_no_other_starts(dataset, number):
    metrics = Path("sweep/seed-1/metrics.csv")
    with start_training(dataset, "sweep", "-m", seed="1,2", kimg=1000) as process:
        wait_for(lambda: metrics.exists() and table(metrics), process)
        process.send_signal(number)
        process.communicate(timeout=120)  # returns only once the job, which shares the pipe, has ended too
    assert process.returncode and progress("sweep/seed-1")["images"] and not Path("sweep/seed-2").exists()


def test_a_prompt_keeps_its_commas(trained):
    command("sample", "-m", run=trained, prompt="blue hair, smile", guidance="1,2", seeds=0, steps=1)
    parameters = [
        yaml.safe_load(Image.open(path).info["parameters"]) for path in sorted(Path("samples").glob("*/000000.png"))
    ]
    assert [(each["prompt"], each["guidance"]) for each in parameters] == [
        ("blue hair, smile", 1),
        ("blue hair, smile", 2),
    ]
