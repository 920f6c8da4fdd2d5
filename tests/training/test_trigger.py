from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import anigen
from anigen.data.loading.mixing import mixed
from anigen.data.loading.opening import open_dataset
from tests.support.helpers import refused, train, train_gan, write_drawings, write_files


def test_a_trigger_leads_each_pictures_tags_once_and_spares_the_mix(dataset):
    write_files(write_drawings(Path("own"), 3, tags=False), {"001.txt": "hat, ink", "002.txt": "smile"})
    plain = open_dataset("own", (16, 16))
    own = plain.tagged(["ink", "mine"])
    assert [own.index.tags(i) for i in range(3)] == [["ink", "mine"], ["ink", "mine", "hat"], ["ink", "mine", "smile"]]
    assert own.contents != plain.contents == own.stored_contents and plain.index.tags(0) == []
    assert "mine" not in mixed(plain, f"{dataset}:0.5").index.tag_counts()
    assert mixed(own, f"{dataset}:0.5").index.tag_counts()["mine"] == 3


@pytest.mark.slow
def test_a_run_learns_its_trigger_and_previews_the_users_prompts(dataset, capsys):
    run = train(dataset, "run", trigger="My_Style", previews="my style, blue hair|smile", model__lr=0.05)
    model = anigen.load(run, device="cpu")
    assert model.vocabulary.counts["my style"] == 40
    assert "my style, " in capsys.readouterr().out.partition("To use the model")[2]
    assert "The trigger is `my style`" in (run / "export" / "README.md").read_text()
    sheet = np.asarray(Image.open(run / "samples" / "000000.016.png")).astype(int)
    side = len(sheet) // 2
    cell = sheet[side:, side : 2 * side][:: side // 16, :: side // 16]
    assert np.abs(cell - model.sample("smile", seeds=1)[0]).max() <= 1
    with refused("trigger=other .*the run has my style"):
        train(dataset, run, trigger="other")


def test_what_a_model_cannot_take_is_refused_before_training(dataset):
    with refused("would not take that tag.*model.conditional=true"):
        train_gan(dataset, "run", trigger="mine")
    with refused('previews=: Unknown tag "blu hair"'):
        train(dataset, "run", previews="smile|blu hair")
    assert not Path("run").exists()
