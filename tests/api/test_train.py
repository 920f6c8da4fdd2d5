"""`anigen.train`, as a program calls it."""

import inspect
import signal
from pathlib import Path

import pytest
import pytorch_lightning as pl
import torch
import yaml

import anigen
from anigen.runtime import graphs
from tests.support.helpers import assert_same_training, process_state, progress

TINY = {"widths": [16, 32], "attention": (False, True), "warmup_steps": 2, "batch": 8, "log_steps": 4, "device": "cpu"}


@pytest.mark.slow
def test_it_equals_the_command_and_leaves_the_process_as_it_was(dataset, trained):
    before = process_state()
    model = anigen.train(model="diffusion", data=dataset, run=Path("run"), kimg=0.096, **TINY)
    assert process_state() == before
    assert_same_training("run", trained)
    assert repr(model) == "<DiffusionModel: 16x16, 0.2M parameters, 22 tags, 0.096 kimg, on cpu>"
    assert list(Path("run/wandb").glob("offline-run-*")) and "Trained for" in Path("run/train.log").read_text()


@pytest.mark.slow
def test_groups_presets_and_dotted_names_are_taken_and_init_names_the_model(dataset, gan):
    settings = {"trainer": {"accumulate": 2}, "model.r1_gamma": 3, "logger": "none", "prune": "rounds"}
    anigen.train(data={"path": dataset, "cache_gb": 0}, init=gan, kimg=0.008, batch=8, **settings)
    kept = yaml.safe_load(Path("runs/stylegan-faces/config.yaml").read_text())
    assert (kept["trainer"]["accumulate"], kept["model"]["r1_gamma"], kept["prune"]["rounds"]) == (2, 3, 5)
    assert (kept["data"]["cache_gb"], kept["logger"]["mode"]) == (0, "disabled")
    small = {"size": "tiny", "widths": [8, 8, 8], "batch": 4, "kimg": 0.004, "logger": "none"}
    anigen.train(experiment="stylegan2_ada", data=dataset, run="published", **small)
    assert yaml.safe_load(Path("published/config.yaml").read_text())["model"]["path_weight"] == 2


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"minute": 1}, "minute is not a setting. Did you mean `minutes`?"),
        ({"model": "gan"}, "no model=gan. Choose from diffusion, latent, stylegan"),
        ({"lr": -1}, "model.lr=-1"),
        ({"experiment": "elite"}, "Choose from anime_elite"),
        ({"prune": {"fraction": 0.1}}, "without prune=rounds"),
    ],
)
def test_errors_name_the_argument(dataset, mistake, message):
    with pytest.raises(anigen.UserError, match=message) as error:
        anigen.train(data=dataset, **mistake)
    assert "--help" not in str(error.value)


def test_ctrl_c_saves_and_interrupts(dataset):
    class Interrupt(pl.Callback):
        def on_train_batch_end(self, *_):
            signal.raise_signal(signal.SIGINT) if _[1].steps_taken == 1 else None

    before = process_state()
    with pytest.raises(KeyboardInterrupt):
        anigen.train(data=dataset, run="run", kimg=100, logger="none", callbacks=[Interrupt()], **TINY)
    assert progress("run")["images"] == 16 and process_state() == before


def test_its_signature_and_docstring_list_the_settings():
    assert inspect.signature(anigen.train).parameters["save_minutes"].default == 5
    assert "trainer.accumulate: Split each batch" in anigen.train.__doc__


def test_the_cache_of_graphs_is_bounded_and_forgets_weights_that_moved(monkeypatch):
    recorded = []

    def record(function, arguments):
        inputs, output = [each.clone() for each in arguments], function(*arguments)
        recorded.append(len(output))
        return graphs._Recording(inputs, lambda: output.copy_(function(*inputs)), output)

    monkeypatch.setattr(graphs, "_record", record)
    network, cache = torch.nn.Linear(1, 1).requires_grad_(False), graphs.GraphCache()
    replayed = cache.replayed(network.forward, network)
    first, second = replayed(torch.zeros(1, 1)), replayed(torch.ones(1, 1))
    assert (first, second) == (network.bias, network.bias + network.weight)
    for size in (*range(2, 20), 19):
        replayed(torch.zeros(size, 1))
    assert len(cache) == 8 and recorded == list(range(1, 20))
    network.weight.data = network.weight.clone()
    cache.replayed(network.forward, network)(torch.zeros(19, 1))
    assert recorded[-2:] == [19, 19]
