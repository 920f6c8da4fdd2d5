import itertools
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import av
import numpy as np
import pytest
import torch
import transformers
from PIL import Image

import anigen
from anigen.data.loading.opening import open_dataset
from anigen.data.loading.sampler import Sampler
from anigen.video.transformer import baselines, detail, predictors
from anigen.video.transformer.recipe import VideoRecipe
from anigen.video.transformer.windows import Windows, training_clips
from anigen.video.vqgan.model import VqganModel
from tests.support.compiling import only_traced
from tests.support.films import scene
from tests.support.helpers import assert_same_training, command, refused, table, train_video, train_vqgan

SEQUENCE = {"model__layout": "sequence", "model__previous": 2, "model__unroll": 3, "batch": 8}
LAYOUTS = pytest.mark.parametrize("layout", [{}, {"model__previous": 2, "model__group": 3}, SEQUENCE], ids=str)


def predictor(inbetweener, kind, **changes):
    model = anigen.load(inbetweener)
    return kind(model.config.model_copy(update=changes), model.tokeniser.network.quantiser, (4, 4)).eval()


@pytest.mark.slow
@pytest.mark.parametrize("kernel", ["eager", "sdpa"])
def test_no_frame_leaks_to_an_earlier_one_through_the_mask(inbetweener, monkeypatch, kernel):
    """Each previous frame is the target of the one before it."""
    attend, calls = {"eager": predictors._ON_CPU, "sdpa": predictors._FUSED}[kernel], []
    monkeypatch.setattr(predictors, "_ON_CPU", lambda *given, **options: calls.append(1) or attend(*given, **options))
    network, frames = (
        predictor(inbetweener, predictors.SequencePredictor, previous=2),
        torch.randint(1, 48, (1, 3, 4, 4)),
    )
    for slot in range(3):
        changed = frames.clone()
        changed[0, slot, -1, -1] = 0
        moved = (network.hidden(changed, torch.ones(1)) != network.hidden(frames, torch.ones(1))).any(-1)[0]
        assert not moved[:slot].any() and moved[slot:].all()  # even the first position sees its frame's last
    assert calls


@pytest.mark.slow
@LAYOUTS
@pytest.mark.parametrize("own", [False, True])
def test_a_prediction_never_sees_its_target_and_with_own_frames_no_target_at_all(
    shots, tokeniser, monkeypatch, layout, own
):
    loss, seen = VideoRecipe.loss, []

    def probed(module, batch):
        torch.nn.init.normal_(module.model.predictor.head.weight) if layout is not SEQUENCE else None
        module.model.predictor.register_forward_hook(lambda *given: seen.append(given[2]))
        for targets in (batch["targets"], (batch["targets"] + 7) % 48):
            loss(module, batch | {"targets": targets, "own": torch.full_like(batch["own"], own)})
        raise KeyboardInterrupt

    monkeypatch.setattr(VideoRecipe, "loss", probed)
    with pytest.raises(SystemExit):
        train_video(shots, "run", tokeniser, **layout)
    same = list(map(torch.equal, seen[: len(seen) // 2], seen[len(seen) // 2 :]))
    assert same == [True, *[own] * (len(same) - 1)]


@pytest.mark.slow
def test_own_frames_follow_their_schedule(shots, tokeniser, monkeypatch):
    sample_noise, shares = VideoRecipe.sample_noise, []
    monkeypatch.setattr(
        VideoRecipe,
        "sample_noise",
        lambda m, n, p: shares.append(sample_noise(m, 4000, p)["own"].float().mean().item()) or sample_noise(m, n, p),
    )
    train_video(shots, "run", tokeniser, kimg=0.056, model__previous=1, model__own_steps="[2,6]", model__own_share=0.8)
    assert shares[1:] == pytest.approx([0, 0, 0.2, 0.4, 0.6, 0.8, 0.8], abs=0.02)


def test_windows_lie_in_training_clips_and_split_between_ranks(shots, inbetweener):
    dataset = open_dataset(str(shots))
    config = anigen.load(inbetweener).config.model_copy(update={"previous": 2, "unroll": 2})

    def windows(*place):
        return Windows(training_clips(dataset), config, Sampler(36, 8, 0, *place))

    batches = list(itertools.islice(windows(), 60))
    joined = {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
    (first, last), span, elapsed = joined["keys"].T, joined["span"], joined["elapsed"]
    way = np.sign(last - first)
    assert (first // 6 == last // 6).all() and not np.isin(first, dataset.held_out).any() and set(way) == {-1, 1}
    assert (abs(last - first) == span).all() and set(span) == {2, 3, 4, 5} and (elapsed < span).all()
    assert (joined["targets"][:, 0] == first + way * elapsed).all()
    assert (joined["previous"] == first[:, None] + way[:, None] * (elapsed[:, None] - [2, 1]).clip(0)).all()
    halves = [next(iter(windows(16, rank, 2)))["targets"] for rank in range(2)]
    assert np.array_equal(np.concatenate(halves), batches[2]["targets"])


@LAYOUTS
@pytest.mark.slow
def test_continued_traced_and_lean_runs_are_the_same(shots, tokeniser, monkeypatch, layout):
    settings = layout | {"model__own_steps": "[0,2]", "kimg": 0.032}
    whole = train_video(shots, "whole", tokeniser, **settings)
    train_video(shots, "parts", tokeniser, **settings | {"kimg": 0.016})
    assert_same_training(train_video(shots, "parts", tokeniser, **settings), whole)
    assert_same_training(train_video(shots, "lean", tokeniser, trainer__gradient_checkpointing=True, **settings), whole)
    only_traced(monkeypatch)
    traced = train_video(shots, "traced", tokeniser, trainer__compile=True, trainer__precision="bf16", **settings)
    losses = [float(table(run / "metrics.csv")[0]["loss"]) for run in (whole, traced)]
    assert losses[1] == pytest.approx(losses[0], rel=0.03)


def test_the_loss_curve_is_pinned(inbetweener):
    losses = [float(row["loss"]) for row in table(inbetweener / "metrics.csv") if row["loss"]]
    assert losses == pytest.approx([0.02049, 0.01735, 0.02200], rel=0.02)


@pytest.mark.slow
def test_tokens_are_computed_once(shots, inbetweener, tokeniser, monkeypatch):
    encode, counts = VqganModel.encode, []
    monkeypatch.setattr(VqganModel, "encode", lambda model, x: counts.append(len(x)) or encode(model, x))
    train_video(shots, "run", tokeniser, seed=1)
    assert set(counts) == {2}  # the previews' key frames


@pytest.mark.slow
def test_it_starts_from_a_pretrained_gpt2(shots, tokeniser):
    config = transformers.GPT2Config(n_embd=24, n_layer=2, n_head=3, n_positions=8, vocab_size=100)
    (gpt2 := transformers.GPT2LMHeadModel(config)).save_pretrained(folder := Path("my gpt2").resolve())
    shape = dict.fromkeys(("model__width", "model__layers", "model__heads"))
    run = train_video(shots, "run", tokeniser, model__pretrained=folder, model__lr=1e-9, **SEQUENCE | shape)
    with refused("has width=24"):
        train_video(shots, "other", tokeniser, model__pretrained=folder)
    shutil.rmtree(folder)
    ours = anigen.load(run).predictor.gpt2
    torch.testing.assert_close(ours.h.state_dict(), gpt2.transformer.h.state_dict())
    torch.testing.assert_close(ours.wte.weight, gpt2.transformer.wte.weight[:48])
    assert all(
        str(path.parent).encode() not in (run / "export/model.safetensors").read_bytes() for path in (folder, tokeniser)
    )


@pytest.mark.slow
def test_the_published_recipe_trains(shots, tokeniser):
    narrowed = {"model__pretrained": "", "model__unroll": 3}
    config = anigen.load(train_video(shots, "run", tokeniser, experiment="ganime", **narrowed)).config
    assert (config.layout, config.previous, config.optimizer) == ("sequence", 5, "adamw")


@pytest.mark.slow
def test_mistakes_are_named(shots, dataset, tokeniser, trained, inbetweener):
    for data, source, message in [
        (shots, None, "needs a tokeniser"),
        (shots, trained, "is a diffusion model"),
        (dataset, tokeniser, "holds no clips"),
    ]:
        with refused(message):
            train_video(data, "run", source)
    tuned = train_video(shots, "tuned", None, init=inbetweener)
    torch.testing.assert_close(anigen.load(tuned).tokeniser.state_dict(), anigen.load(tokeniser).state_dict())


@pytest.mark.slow
def test_it_learns_to_beat_the_baselines_on_held_out_clips(vgg):
    """Squares that cross much of the picture, which a cross-fade shows twice and flow cannot follow."""
    digits = np.zeros((20, 28, 28), np.uint8)
    digits[:, 5:23, 5:23] = np.arange(236, 256)[:, None, None]
    np.savez("squares.npz", images=digits)
    command("clips", source="squares.npz", out="data", count=300, frames=7, workers=0)
    settings = {"model__patch": 1, "model__widths": "[16,16]", "model__adversarial": 0, "model__lr": 6e-3}
    tokens = train_vqgan("data", "tokens", kimg=1.2, resolution=16, **settings)
    run = train_video("data", "run", tokens, kimg=8, batch=16, model__width=48, model__layers=2, model__lr=8e-3)
    command("evaluate", run=run, vgg=vgg, frames=5, count=12)
    (report,) = (run / "evaluations").glob("*.json")
    tables = json.loads(report.read_text())["scores"]
    assert list(tables) == ["16x16", "64x64"]
    scores = {name: row["psnr"] for name, row in tables["16x16"].items()}
    assert (
        scores["tokeniser's ceiling"]
        > scores["model, tokens alone"]
        > max(scores[name] for name in baselines.BASELINES)
    )


def moving_square(shift, size=(192, 128)):
    """A finely patterned square on a finely patterned ground."""
    rng = np.random.default_rng(0)
    frame = rng.integers(0, 60, (*size[::-1], 3), np.uint8)
    frame[40:88, 20 + shift : 68 + shift] = (
        rng.integers(0, 2, (12, 12, 1), np.uint8).repeat(4, 0).repeat(4, 1) * 60 + 190
    )
    return frame


def test_the_baselines_have_their_known_results():
    keys, middle = np.stack([moving_square(0), moving_square(8)]), moving_square(4)
    assert np.array_equal(baselines.hold(keys, [0.3, 0.7]), keys)
    faded, flowed = (baseline(keys, [0.5])[0] for baseline in (baselines.cross_fade, baselines.optical_flow))
    assert np.abs(faded - keys.mean(0)).max() <= 0.5
    errors = [np.abs(frame.astype(int) - middle)[44:84, 30:66].mean() for frame in (faded, flowed)]
    assert errors[1] < errors[0] / 4


def test_still_regions_are_exact_and_moving_ones_get_their_pattern_back():
    keys, truth = np.stack([moving_square(0), moving_square(96)]), moving_square(48)
    small = detail.resized_frames(np.stack([*keys, truth]), (48, 32))
    (frame,) = detail.carry(keys, detail.Sketch(small[:2], small[2:]))
    assert np.array_equal(frame[:28], truth[:28]) and np.array_equal(frame[100:], truth[100:])
    soft = detail.resized_frames(small[2:], (192, 128))[0]
    errors = [np.abs(each.astype(int) - truth)[46:82, 76:108].mean() for each in (frame, soft)]
    assert errors[0] < errors[1] / 3


def test_what_neither_key_frame_shows_comes_from_the_prediction():
    keys, truth = np.stack([moving_square(0), moving_square(8)]), moving_square(4)
    truth[20:100, 110:180] = (0, 0, 255)
    small = detail.resized_frames(np.stack([*keys, truth]), (48, 32))
    (frame,) = detail.carry(keys, detail.Sketch(small[:2], small[2:]))
    assert np.abs(frame[50:70, 135:155].astype(int) - (0, 0, 255)).max() < 10


def write_keys(count=2, size=(101, 67)):
    Path("keys").mkdir(exist_ok=True)
    frames = scene(0, 9 * count, size=size)[::9]
    for i, frame in enumerate(frames):
        Image.fromarray(frame).save(f"keys/{9 + i}.png")
    return frames


def sample(run, **settings):
    command("sample", **{"run": run, "first": "keys/9.png", "last": "keys/10.png", "out": "out", **settings})
    return [np.asarray(Image.open(path)) for path in sorted(Path("out").glob("[0-9]*.png"))]


def test_a_shot_has_its_key_frames_size_and_timing(inbetweener):
    keys = write_keys(3)
    shutil.copy(inbetweener / "export/model.safetensors", "alone.safetensors")
    frames = sample(
        "alone.safetensors", first=None, last=None, keys="keys", frames=7, fps=20, hold=3
    )  # it trained on 4
    assert len(frames) == 17 and np.array_equal(frames[::8], keys) and Path("out/016.png").exists()
    assert np.array_equal(frames[1:8], anigen.load(inbetweener).between(*map(Image.fromarray, keys[:2]), 7))
    with av.open("out/clip.mp4") as video, av.open("out/clip.gif") as gif:
        assert (len(list(video.decode(video=0))), video.streams.video[0].average_rate) == (51, 20)
        assert gif.duration == 17 * 150_000
    assert Image.open("out/strip.png").size == (17 * 101, 67)


def test_key_frames_may_be_paths_and_mistakes_name_them(inbetweener):
    model, (first, last) = anigen.load(inbetweener), map(Image.fromarray, write_keys())
    assert model.between("keys/9.png", Path("keys/10.png"), 1) == model.between(first, last, 1)
    for wrong, message in [("absent.png", r"last=.*absent\.png"), (last.reduce(2), "first= is 101x67 and last= is")]:
        with pytest.raises(anigen.UserError, match=message):
            model.between(first, wrong)


def test_threads_share_a_model_whose_passes_change_nothing(inbetweener):
    model, keys = anigen.load(inbetweener), list(map(Image.fromarray, write_keys(size=(32, 24))))
    before = dict(vars(model.predictor.gpt2.config))
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda count: model.between(*keys, count), range(1, 5)))
    assert together == [model.between(*keys, count) for count in range(1, 5)]
    assert vars(model.predictor.gpt2.config) == before


@LAYOUTS
@pytest.mark.slow
def test_equal_key_frames_give_a_still_clip_and_every_layout_samples(shots, tokeniser, layout):
    keys, run = write_keys(), train_video(shots, "run", tokeniser, **layout)
    assert np.array_equal(sample(run, last="keys/9.png", frames=3), keys[:1] * 5)
    assert len(sample(run, frames=40, detail=False, overwrite=True)) == 42


@pytest.mark.slow
def test_a_shot_replaces_nothing_unasked(inbetweener, trained):
    write_keys()
    before = sample(inbetweener, frames=4)
    for settings, message in [
        ({"frames": 2}, "made with frames=4"),
        ({"frames": 4, "first": "keys/10.png"}, "made with keys="),
        ({"prompt": "smile"}, "prompt= has no effect"),
        ({"last": None}, "both first= and last="),
        ({"last": "out/strip.png"}, "need one size"),
        ({"last": "out/clip.mp4"}, "Cannot read"),
        ({"first": "out/000.png", "overwrite": True}, "holds the key frames"),
        ({"run": trained}, "draws no in-betweens"),
        ({"first": None, "last": None}, "first= and last="),
    ]:
        with refused(message):
            sample(**{"run": inbetweener, **settings})
    assert np.array_equal(sample(inbetweener, frames=4), before)
    assert len(sample(inbetweener, frames=2, overwrite=True)) == 4
