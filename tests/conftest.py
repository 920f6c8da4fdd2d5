import json
import os
from pathlib import Path

import pytest
import safetensors.torch
import torch
from PIL import Image

from anigen.runtime import devices
from tests.support.autoencoders import write_autoencoder
from tests.support.helpers import command, train, train_gan, train_video, train_vqgan, write_drawings, write_files

if "PYTEST_XDIST_WORKER" in os.environ:  # there is a worker for each core
    os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = "1"
    torch.set_num_threads(1)


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ANIGEN_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def _keeping_freed_memory():
    """As during training, which spares the tests many page faults."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(devices, "_MALLOC", [(option, wanted, wanted) for option, wanted, _ in devices._MALLOC])
        with devices.fast_paths(torch.device("cpu")):
            yield


@pytest.fixture(scope="session", autouse=True)
def _blank_curves():
    """Rendering them takes longer than a short run's training. Runs in processes of their own still do."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("matplotlib.figure.Figure.savefig", lambda _, to, **__: Image.new("L", (1, 1)).save(to, "PNG"))
        yield


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def real_data():
    folder = Path(os.environ.get("ANIGEN_DATA", "absent"))
    if not folder.is_dir():
        pytest.skip("ANIGEN_DATA names no folder of real files")
    return folder


@pytest.fixture(scope="session")
def dataset(tmp_path_factory):
    """40 tagged drawings, packed at 16 px."""
    folder = tmp_path_factory.mktemp("dataset")
    write_drawings(folder / "pictures", 40)
    command("pack", source=folder / "pictures", out=folder / "faces", resolution=16)
    return folder / "faces"


@pytest.fixture(scope="session")
def trained(dataset, tmp_path_factory):
    """A run of twelve steps, with a snapshot after six."""
    return train(dataset, tmp_path_factory.mktemp("trained") / "run", kimg=0.096, snapshot_kimg=0.048)


@pytest.fixture(scope="session")
def gan(dataset, tmp_path_factory):
    """A StyleGAN run of twenty steps."""
    return train_gan(dataset, tmp_path_factory.mktemp("gan") / "run", kimg=0.16)


@pytest.fixture(scope="session")
def tagged_gan(dataset, tmp_path_factory):
    return train_gan(dataset, tmp_path_factory.mktemp("tagged_gan") / "run", model__conditional=True)


@pytest.fixture(scope="session")
def shots(tmp_path_factory):
    """40 clips of six moving drawings at 16 px, four of them held out."""
    folder = tmp_path_factory.mktemp("shots") / "shots"
    command("clips", source="builtin:shots", out=folder, resolution=16, frames=6, count=40)
    return folder


@pytest.fixture(scope="session")
def tokeniser(shots, tmp_path_factory):
    return train_vqgan(shots, tmp_path_factory.mktemp("tokeniser") / "run", kimg=0.08)


@pytest.fixture(scope="session")
def inbetweener(shots, tokeniser, tmp_path_factory):
    return train_video(shots, tmp_path_factory.mktemp("inbetweener") / "run", tokeniser, kimg=0.08)


@pytest.fixture(scope="session")
def vgg(tmp_path_factory):
    """A narrow VGG16 with random weights, in a file like timm's."""
    from torchvision.models.vgg import cfgs, make_layers

    torch.manual_seed(0)
    layers = make_layers([width if width == "M" else 8 for width in cfgs["D"]])
    weights = {f"features.{name}": 2.5 * weight for name, weight in layers.state_dict().items()}
    safetensors.torch.save_file(weights, path := tmp_path_factory.mktemp("vgg") / "vgg.safetensors")
    return path


@pytest.fixture(scope="session")
def backbone(tmp_path_factory):
    from tests.support.backbones import write_backbone

    write_backbone(folder := tmp_path_factory.mktemp("backbone") / "narrow")
    return folder


@pytest.fixture(scope="session")
def text_encoder(tmp_path_factory):
    """A small CLIP with random weights, which knows a few words."""
    import tokenizers
    import transformers

    words = ["?", "</s>", "red", "green", "blue", "hair", "eyes", "smile", "a", "girl", "with", "and"]
    splitter = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: i for i, word in enumerate(words)}, "?"))
    splitter.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    folder = tmp_path_factory.mktemp("text") / "small-clip"
    transformers.PreTrainedTokenizerFast(tokenizer_object=splitter, pad_token="</s>").save_pretrained(folder)
    torch.manual_seed(0)
    shape = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.CLIPTextConfig(
        vocab_size=len(words), max_position_embeddings=24, eos_token_id=1, bos_token_id=0, **shape
    )
    transformers.CLIPTextModel(config).save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def autoencoder(tmp_path_factory):
    """A small AutoencoderKL that halves each side, and keeps flat colours."""
    return write_autoencoder(tmp_path_factory.mktemp("autoencoder") / "small-vae")


@pytest.fixture(scope="session")
def extractor(tmp_path_factory):
    """A small DINOv2 with random weights, which loads as the real one does."""
    from transformers import Dinov2Config, Dinov2Model

    torch.manual_seed(0)
    config = Dinov2Config(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, patch_size=56, image_size=224)
    folder = tmp_path_factory.mktemp("extractor") / "small-dino"
    Dinov2Model(config).save_pretrained(folder)
    return folder


@pytest.fixture
def tagger():
    """Laid out as the WD taggers are. Its weights make each output follow one input channel's mean."""
    import timm

    arguments = {"img_size": 16, "patch_size": 16, "embed_dim": 3, "depth": 0, "num_heads": 1, "class_token": False}
    arguments |= {"global_pool": "avg", "fc_norm": False, "final_norm": False}
    network = timm.create_model("vit_base_patch16_224", num_classes=4, **arguments).requires_grad_(False)
    for parameter in network.parameters():
        parameter.zero_()
    network.patch_embed.proj.weight += torch.eye(3)[:, :, None, None] / 256
    network.head.weight += torch.tensor([[9.0, 9, 9], [3, 0, 0], [0, 0, 3], [0, 0, 1]])
    config = {"architecture": "vit_base_patch16_224", "num_classes": 4, "model_args": arguments}
    config["pretrained_cfg"] = {"input_size": [3, 16, 16], "mean": [0.5] * 3, "std": [0.5] * 3, "custom_load": False}
    files = {
        "config.json": json.dumps(config),
        "model.safetensors": safetensors.torch.save(network.state_dict()),
        "selected_tags.csv": "tag_id,name,category\n1,general,9\n2,blue_theme,0\n3,red_theme,0\n4,akane,4\n",
    }
    return write_files("tagger", files)
