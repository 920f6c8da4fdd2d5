"""The generator as an ONNX graph."""

import json
import logging
import warnings
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

if TYPE_CHECKING:
    from anigen.stylegan.model import StyleGanModel

_OPSET = 18


class _Graph(nn.Module):
    def __init__(self, model: "StyleGanModel") -> None:
        super().__init__()
        self.model = model

    def forward(self, z: Tensor, truncation: Tensor, tags: Tensor | None = None) -> Tensor:
        generator, tags = self.model.generator, z[:, :0] if tags is None else tags
        centre = self.model.centre(tags)
        w = centre + truncation * (generator.mapping(z, tags) - centre)
        pictures: Tensor = generator(w[:, None].expand(-1, generator.styles, -1))
        return pictures.clamp(-1, 1)


def to_onnx(model: "StyleGanModel") -> bytes:
    """z (B, z_dim), truncation (1,) and, if the model has any, multi-hot tags (B, tags), to pictures (B, 3, H, W)."""
    inputs = {"z": model.latent(0, 2), "truncation": torch.ones(1, device=model.device)}
    if model.vocabulary:
        inputs["tags"] = torch.ones(2, len(model.vocabulary), device=model.device)
    batch = torch.export.Dim("batch")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it remarks on optional packages
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            _Graph(model).eval(),
            tuple(inputs.values()),
            input_names=list(inputs),
            output_names=["pictures"],
            dynamic_shapes=[None if name == "truncation" else {0: batch} for name in inputs],
            opset_version=_OPSET,
            verbose=False,
        )
    assert program
    graph = program.model_proto
    for node in graph.graph.node:
        del node.metadata_props[:]  # stack traces, with this machine's paths
    graph.metadata_props.add(key="tags", value=json.dumps(model.tags, ensure_ascii=False))
    return bytes(graph.SerializeToString())
