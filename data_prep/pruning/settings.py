"""The settings that `rank` and `find` share."""

from typing import TYPE_CHECKING

from pydantic import PositiveInt

from anigen.data.ingest.settings import Location
from anigen.pretrained.names import DINOV2
from anigen.runtime.settings import Settings

if TYPE_CHECKING:
    from anigen.metrics.descriptions import Describer

MEMORY_ADVICE = "Lower batch=, or use device=cpu."


class UsesFeatures(Settings):
    extractor: Location = DINOV2
    """A DINOv2 model on the Hub, or a folder that holds one."""
    device: str = "auto"
    """One of auto, cpu, cuda, cuda:1 and mps."""
    batch: PositiveInt | None = None
    """Pictures at a time. It changes no score."""

    def describer(self) -> "Describer":
        from anigen.metrics.descriptions import Describer
        from anigen.runtime.devices import pick_device

        return Describer(self.extractor, pick_device(self.device), self.batch)
