"""What the discriminator makes of single pictures, for ranking them."""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from anigen.data.imaging.tensors import to_float
from anigen.models.capabilities import DiscriminatorOutput
from anigen.stylegan.discriminator import GROUP, Discriminator
from anigen.stylegan.projected import ProjectedDiscriminator
from anigen.stylegan.viewing import Viewer


class DiscriminatorFeatures:
    """Minibatch stddev would tie a score to its batch, and a lone picture would give a zero that training never shows.

    So every picture gets the statistic's mean over groups of real ones.
    """

    @torch.no_grad()
    def __init__(self, discriminator: Discriminator, reals: Tensor, device: torch.device) -> None:
        self._discriminator = discriminator
        shuffled = reals[torch.randperm(len(reals), generator=torch.Generator().manual_seed(0))]
        groups = shuffled[: len(reals) // GROUP * GROUP].split(GROUP)
        coarsest = (list(discriminator.levels(to_float(group.to(device))))[-1] for group in groups)
        self._spread = torch.cat([discriminator.spread(x, GROUP) for x in coarsest]).mean(0)

    @torch.no_grad()
    def __call__(self, pictures: Tensor, tags: Tensor) -> DiscriminatorOutput:
        levels = list(self._discriminator.levels(to_float(pictures)))
        hidden = self._discriminator.hidden(levels[-1], self._spread.expand(len(pictures), -1))
        return DiscriminatorOutput(self._discriminator.logits(hidden, tags.float()), hidden, _textures(levels))


class ProjectedFeatures:
    """Batch norm would tie a score to its batch, so every picture is grouped with the same few real ones."""

    @torch.no_grad()
    def __init__(
        self, viewer: Viewer, discriminator: ProjectedDiscriminator, reals: Tensor, device: torch.device
    ) -> None:
        self._viewer, self._discriminator = viewer, discriminator
        self._company = viewer(to_float(reals[:: len(reals) // GROUP][: GROUP - 1].to(device)))

    @torch.no_grad()
    def __call__(self, pictures: Tensor, tags: Tensor) -> DiscriminatorOutput:
        levels = self._viewer(to_float(pictures))
        grouped = [
            torch.cat([x[:, None], others.expand(len(x), *others.shape)], 1).flatten(0, 1)
            for x, others in zip(levels, self._company, strict=True)
        ]
        logits = self._discriminator(grouped, tags.float().repeat_interleave(GROUP, 0), GROUP)[::GROUP]
        return DiscriminatorOutput(logits.mean(1), levels[-1].mean((1, 2)), _textures(levels))


def _textures(levels: Iterable[Tensor]) -> Tensor:
    return pad_sequence([(x.std((1, 2)) + 1e-6).log().T for x in levels]).permute(2, 1, 0)
