"""The augmented views in which pictures are encoded.

Latents cannot be mirrored or warped as pixels can, so each picture is augmented a few times before it is encoded.
"""

import hashlib
import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from anigen.data.imaging.images import CENTRE, Place
from anigen.data.loading.sampler import Sampler
from anigen.diffusion import augment
from anigen.diffusion.latent.config import Config
from anigen.training.settings import Training


@dataclass(frozen=True)
class Views:
    """They do not depend on a run's seed, so that runs share their latents. The first shows the picture as it is."""

    labels: NDArray[np.float32]  # (samples, views, augment.LABELS)
    places: NDArray[np.float64] | None  # (samples, views, 3), where the run crops at random
    plain: int  # how many views, the first ones, are not warped
    warped_share: float  # of what training draws

    @classmethod
    def of(cls, samples: int, config: Config, settings: Training) -> Self:
        cropped = bool(settings.random_crop or settings.zoom)
        # Without crops, further views that are not warped would only repeat the first two.
        plain = min(config.views, max(1 + config.mirror, round(config.views * (1 - config.augment)) * cropped))
        count = config.views if config.augment else plain
        labels = np.zeros((samples, count, augment.LABELS), np.float32)
        for view in range(count):
            if view >= plain:
                labels[:, view] = np.random.default_rng(view).standard_normal((samples, augment.LABELS))
            labels[:, view, 1] = warped = view >= plain
            labels[:, view, 0] = (view + np.arange(samples) * warped) % 2 * config.mirror
        places = None
        if cropped:
            random = Sampler(samples, samples, 0).places(math.inf if settings.zoom == "native" else settings.zoom or 1)
            places = np.stack([np.array(next(random) if view else [CENTRE] * samples) for view in range(count)], 1)
        return cls(labels, places, plain, config.augment * (count > plain))

    def __len__(self) -> int:
        return int(self.labels.shape[1])

    @property
    def digest(self) -> str:
        places = b"" if self.places is None else self.places.tobytes()
        return hashlib.sha256(self.labels.tobytes() + places).hexdigest()

    def choose(self, uniform: NDArray[np.float64]) -> NDArray[np.int64]:
        """A view for each number in [0, 1)."""
        warped = len(self) - self.plain
        shares = [(1 - self.warped_share) / self.plain] * self.plain + [self.warped_share / (warped or 1)] * warped
        return np.cumsum(shares).searchsorted(uniform, "right").clip(max=len(self) - 1)

    def places_of(self, samples: NDArray[np.int64], views: NDArray[np.int64]) -> list[Place]:
        if self.places is None:
            return [CENTRE] * len(samples)
        return [Place(*each) for each in self.places[samples, views].tolist()]
