"""SmilingWolf's WD taggers, through timm."""

import csv
import functools
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
import timm
import torch
from PIL import Image

from anigen.data.imaging.images import padded
from anigen.data.metadata.tags import normalise
from anigen.pretrained.weights import HUB, WeightsFile
from anigen.runtime import devices
from anigen.runtime.errors import UserError
from anigen.runtime.files import user_path

_FILES = "config.json", "model.safetensors", "selected_tags.csv"
_GENERAL, _CHARACTER = "0", "4"  # the other category holds ratings


class Tagger:
    """`name` is a repository on the Hugging Face Hub, or a folder that holds its three files."""

    def __init__(self, name: str, device: str) -> None:
        local = user_path(name).exists()
        remedy = (
            f"Get {', '.join(_FILES)} from {HUB}/{name}/tree/main by other means, put them in a folder, and name "
            "that with tagger=. Or write each picture's tags in a .txt beside it, before `pack` or `crop`."
        )
        self._files = [
            WeightsFile(f"{name}/{file}", "tagger") if local else WeightsFile(file, "tagger", name, remedy=remedy)
            for file in _FILES
        ]
        self._name, self._device = name, device
        self.identity = WeightsFile(str(self._files[1].path()), "tagger").identity()

    @functools.cached_property
    def loaded(self) -> tuple[Any, list[tuple[str, str]], torch.device]:
        """On first use, and so in the process that uses it: the network, each tag with its category, and the device."""
        name, (_, weights, table) = self._name, (file.path() for file in self._files)
        rows = list(csv.DictReader(io.StringIO(table.read_text(encoding="utf-8-sig"))))
        try:
            network = timm.create_model(f"local-dir:{weights.parent}", pretrained=True)
            tags = [(normalise(row["name"]), row["category"]) for row in rows]
        except Exception as error:  # timm, torch and safetensors each raise several kinds
            raise UserError(f"tagger={name} is not a WD tagger for timm ({error!r}).") from None
        if network.num_classes != len(rows):
            raise UserError(
                f"tagger={name} has {network.num_classes} outputs, but {table.name} lists {len(rows)} tags."
            )
        device = devices.pick_device(self._device)
        return network.to(device).eval(), tags, device

    @torch.no_grad()
    def __call__(self, pictures: Sequence[Image.Image], general: float, character: float) -> list[list[str]]:
        """Each picture's tags above the threshold for their category, the surest first."""
        network, tags, device = self.loaded
        side = network.pretrained_cfg["input_size"][-1]
        squares = [
            padded(each, (max(each.size),) * 2)[0].resize((side, side), Image.Resampling.BICUBIC) for each in pictures
        ]
        mean, std = (torch.tensor(network.pretrained_cfg[name], device=device) for name in ("mean", "std"))
        x = (torch.from_numpy(np.array(squares)).to(device) / 255 - mean) / std
        with devices.autocast(device, devices.best_precision(device)):
            chances = network(x.flip(3).permute(0, 3, 1, 2)).float().sigmoid().cpu()  # it takes BGR
        thresholds = {_GENERAL: general, _CHARACTER: character}
        passing = chances > torch.tensor([thresholds.get(category, 1) for _, category in tags])
        order = chances.argsort(dim=1, descending=True, stable=True)
        return [[tags[i][0] for i in ids[passes[ids]].tolist()] for ids, passes in zip(order, passing, strict=True)]
