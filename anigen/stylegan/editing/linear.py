"""Directions by linear algebra: InterFaceGAN, GANSpace and SeFa. Each is one vector, (w_dim,), for all layers."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from anigen.metrics.fitting import minimised
from anigen.stylegan.editing.assessor import Assessor
from anigen.stylegan.editing.reporting import reported
from anigen.stylegan.model import StyleGanModel

_SCORED, _EXTREME = 10_000, 0.02  # InterFaceGAN scores that many pictures, and fits to that share at each end
_PCA_SAMPLES = 100_000
_DEVIATIONS = 2  # standard deviations that a component moves the styles at strength 1
_TRIED_COMPONENTS, _TRIED_PICTURES = 20, 64
_BATCH = 32


def classifier(model: StyleGanModel, positives: Iterator[Tensor], negatives: Iterator[Tensor], steps: int) -> Assessor:
    assessor = Assessor(model)
    for _ in reported(range(steps), "Learning to score"):
        assessor.learn(next(positives), next(negatives))
    return assessor


@torch.no_grad()
def _scores(model: StyleGanModel, assessor: Assessor, styles: Tensor) -> Tensor:
    return torch.cat([assessor(model.generator(part)) for part in styles.split(_BATCH)])


def interfacegan(model: StyleGanModel, assessor: Assessor, tags: Sequence[str]) -> Tensor:
    """A linear SVM's normal (Shen et al. 2020), as long as from the mean style to those that score highest."""
    styles = model.random_styles(_SCORED, tags)
    scores = torch.cat([_scores(model, assessor, part) for part in reported(styles.split(_BATCH), "Scoring")])
    w, count = styles[scores.argsort(), 0], round(_EXTREME * _SCORED)
    x, y = torch.cat([w[:count], w[-count:]]) - w.mean(0), torch.tensor([-1, 1]).repeat_interleave(count).to(w)

    def loss(plane: Tensor) -> Tensor:
        return (1 - y * (x @ plane[:-1] + plane[-1])).relu().square().sum() + plane[:-1].square().sum() / 2

    normal = torch.nn.functional.normalize(minimised(loss, w.new_zeros(w.shape[1] + 1), 200)[:-1], dim=0)
    return normal * (x[count:] @ normal).mean()


def ganspace(model: StyleGanModel, tags: Sequence[str]) -> Tensor:
    """The styles' principal components (Härkönen et al. 2020), (w_dim, w_dim), the largest first."""
    w = model.random_styles(_PCA_SAMPLES, tags)[:, 0]
    return _leading(w.T.cov(), w)


def sefa(model: StyleGanModel, layers: Sequence[int], tags: Sequence[str]) -> Tensor:
    """The directions to which the layers' modulations respond most (Shen and Zhou 2021)."""
    convs, generator = model.generator.convs, model.generator
    readers = [convs[i] if i < len(convs) else generator.to_rgb[-1] for i in layers]
    rows = torch.nn.functional.normalize(torch.cat([layer.get_parameter("affine.weight") for layer in readers]))
    return _leading(rows.T @ rows, model.random_styles(_SCORED, tags)[:, 0])


def _leading(matrix: Tensor, w: Tensor) -> Tensor:
    """Eigenvectors as rows, each as long as the styles spread along it, and with its largest entry positive."""
    axes = torch.linalg.eigh(matrix.cpu().double())[1].T.flip(0).float().to(w)
    signs = axes.gather(1, axes.abs().argmax(1, keepdim=True)).sign()
    scaled: Tensor = axes * signs * _DEVIATIONS * (w @ axes.T).std(0)[:, None]
    return scaled


def most_like(
    model: StyleGanModel, assessor: Assessor, components: Tensor, layers: Sequence[int], tags: Sequence[str]
) -> Tensor:
    """Of the leading components, either way, the one that most raises the assessor's score."""
    styles, candidates = model.random_styles(_TRIED_PICTURES, tags), components[:_TRIED_COMPONENTS]
    candidates = torch.cat([candidates, -candidates])
    chosen, tried = model.generator.mask(layers), reported(candidates.unbind(), "Trying components")
    scores = torch.stack([_scores(model, assessor, styles + chosen * each).mean() for each in tried])
    return candidates[scores.argmax()]
