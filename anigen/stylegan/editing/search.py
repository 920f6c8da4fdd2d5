"""Finding a direction by any of the methods."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from torch import Tensor

from anigen.data.loading.dataset import Dataset
from anigen.runtime.errors import UserError
from anigen.stylegan.editing import advstyle, calibration, linear
from anigen.stylegan.editing.assessor import real_batches
from anigen.stylegan.editing.gauge import Gauge
from anigen.stylegan.model import StyleGanModel


class Examples(NamedTuple):
    dataset: Dataset
    positives: list[int]  # its samples that have the attribute


def component(model: StyleGanModel, method: str, number: int, layers: Sequence[int], tags: Sequence[str]) -> Tensor:
    """One of GANSpace's or SeFa's, which need no examples."""
    components = _components(model, method, layers, tags)
    if number >= len(components):
        raise UserError(f"component={number}: this model has 0-{len(components) - 1}.")
    return components[number]


def from_examples(
    model: StyleGanModel,
    method: Literal["advstyle", "interfacegan", "ganspace", "sefa"],
    examples: Examples,
    layers: Sequence[int],
    tags: Sequence[str],
    *,
    steps: int,
    batch: int,
    identity: float,
    calibrate: bool,
) -> calibration.Found:
    """With `calibrate`, the method has a third of the steps, and calibration the rest."""
    dataset, samples = examples
    positives = real_batches(dataset, samples, batch, model.device)
    others = sorted(set(dataset.kept.tolist()) - set(samples))
    negatives = real_batches(dataset, others, batch, model.device) if others else _generated(model, batch, tags)
    gauge = Gauge(positives, negatives, 2 * steps, batch) if calibrate else None
    calibrating = 2 * steps // 3 if calibrate else 0
    steps -= calibrating
    if method == "advstyle":
        found = advstyle.learn(model, positives, layers, steps, identity, tags)
    elif method == "interfacegan":
        found = linear.interfacegan(model, linear.classifier(model, positives, negatives, steps), tags)
    else:
        components = _components(model, method, layers, tags)
        found = linear.most_like(model, linear.classifier(model, positives, negatives, steps), components, layers, tags)
    if not gauge:
        return calibration.Found(found)
    return calibration.calibrated(model, found, gauge, layers, tags, max(1, calibrating), batch, identity)


def _components(model: StyleGanModel, method: str, layers: Sequence[int], tags: Sequence[str]) -> Tensor:
    return linear.ganspace(model, tags) if method == "ganspace" else linear.sefa(model, layers, tags)


def _generated(model: StyleGanModel, batch: int, tags: Sequence[str]) -> Iterator[Tensor]:
    while True:
        yield model.generator(model.random_styles(batch, tags))
