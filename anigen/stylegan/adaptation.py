"""The part of an edit that depends on the picture: blue hair needs another move than brown to become blonde."""

from typing import NamedTuple

import torch
from torch import Tensor


class Adaptation(NamedTuple):
    """It reads a few traits from a picture's styles, and has a move for each."""

    centre: Tensor  # (w_dim,)
    traits: Tensor  # (w_dim, traits)
    moves: Tensor  # (traits, styles, w_dim)

    def __call__(self, styles: Tensor) -> Tensor:
        """Styles (..., styles, w_dim) to their moves. tanh bounds those of unusual styles, such as projected ones."""
        amounts = ((styles.mean(-2) - self.centre) @ self.traits).tanh()
        move: Tensor = torch.tensordot(amounts, self.moves, 1)
        return move
