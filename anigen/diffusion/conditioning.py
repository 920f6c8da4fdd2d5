"""What the network is told besides the noise level: a prompt, and labels of how the picture was augmented and cropped.

A prompt is a row of multi-hot tags or a text's embedding. A row of zeros is no prompt.
"""

import torch
from torch import Tensor, nn

from anigen.diffusion import augment, geometry
from anigen.diffusion.config import Config

TEXT_LENGTH = 2  # the RMS length of a standardised embedding, which is that of a multi-hot row of four tags
_PUBLISHED_HIDDEN = 512


class Conditioner(nn.Module):
    """An MLP from prompts (B, P) and labels (B, L) to the backbone's condition, (B, width)."""

    def __init__(self, config: Config, tags: int, width: int) -> None:
        super().__init__()
        prompt_width, published = config.text_width or tags, config.conditioning == "cross_attention"
        # The published network takes no labels. It gets them only if they can vary, or if it has no other input.
        labelled = not published or config.mirror or config.augment or config.geometry or not prompt_width
        self.labels = augment.LABELS + geometry.LABELS * config.geometry if labelled else 0
        hidden = _PUBLISHED_HIDDEN if published else width
        first = nn.Linear(self.labels + prompt_width, hidden)
        self.net = nn.Sequential(first, nn.SiLU(), nn.Linear(hidden, width))
        if not published:  # few tags are on at once, so each column is initialised like an embedding
            nn.init.normal_(first.weight, std=0.5)

    @property
    def first(self) -> Tensor:
        """The first layer's weights: a column for each label, and then for each of a prompt's inputs."""
        weights: Tensor = self.net[0].weight  # type: ignore[assignment]
        return weights

    def forward(self, prompts: Tensor, labels: Tensor) -> Tensor:
        condition: Tensor = self.net(torch.cat([labels[:, : self.labels], prompts], 1))
        return condition

    def inherited_state(self, parent: "Conditioner") -> dict[str, Tensor]:
        """The parent's weights in this one's shape. Labels and tags that the parent lacks start without effect."""
        state = parent.state_dict()
        old, new = state["net.0.weight"], torch.zeros_like(self.get_parameter("net.0.weight"))
        labels, known = min(parent.labels, self.labels), old[:, parent.labels :]
        new[:, :labels] = old[:, :labels]
        new[:, self.labels : self.labels + known.shape[1]] = known
        return state | {"net.0.weight": new}


def sampling_labels(view: tuple[float, float, float]) -> list[float]:
    """The labels that ask for that view of a picture, with no augmentation."""
    return [0.0] * augment.LABELS + geometry.of_view(*view)


def standardised(embeddings: Tensor, mean: Tensor, spread: Tensor) -> Tensor:
    """Texts' embeddings (B, D) as prompts, given the training texts' mean and spread. Zeros stay zeros."""
    x = embeddings.float()
    return (x - mean) * (TEXT_LENGTH / spread) * (x != 0).any(1, keepdim=True)
