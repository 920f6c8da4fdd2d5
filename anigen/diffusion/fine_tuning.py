"""The defaults of a run that starts from another model."""

import logging
import math
from collections.abc import Mapping, Sequence

from anigen.data.loading.dataset import Dataset
from anigen.diffusion.codec import PixelCodec
from anigen.diffusion.model import DiffusionModel
from anigen.runtime.errors import UserError
from anigen.runtime.settings import Values, sides
from anigen.training.settings import Defaults

log = logging.getLogger(__name__)

_EPOCHS, _FEWEST_KIMG = 50, 3
_DETAIL_STEPS = 800  # after which an enlarged model is no longer grainy
_FEW = 1000  # pictures
_FEW_BATCH, _FEW_RATE, _FEW_WARMUP = 8, 0.5, 20
_LEAST_RATIO = 1.1  # of sides, below which a network draws well enough as it is


def to_keep(known: Mapping[str, int], taught: Sequence[str], trigger: Sequence[str]) -> dict[str, int]:
    """The base's tags that need replaying. Without a trigger, those that the new pictures have mean those pictures."""
    replaced = set(trigger or taught)
    return {tag: count for tag, count in known.items() if tag not in replaced}


def defaults(base: DiffusionModel, dataset: Dataset, given: Values, usual: Defaults) -> Defaults:
    """`usual` is the recipe for training on those pictures from scratch."""
    grown = _enlargement(base, dataset, given.get("enlarge", True), usual.model["patch"])
    replay = given.get("replay", float(_would_forget(base, dataset)))
    model = usual.model | {"replay": replay, "base_tags": len(base.vocabulary)}
    model["triggers"] = list(dict.fromkeys([*base.config.triggers, *(dataset.trigger if replay else ())]))
    model["enlargements"] = [*base.config.enlargements, *grown]
    model["shift"] = base.config.shift - sum(2 * math.log(ratio) for ratio, _ in grown)
    if given.get("shift", model["shift"]) != model["shift"]:
        raise UserError(f"model.shift={given['shift']} does not fit init=, which needs {model['shift']:g}.")
    # An early snapshot of this run would be nearly the base, and so no worse at what the base knew.
    if "guide" not in given and (replay or (grown and base.guide)):
        model |= {"guide": base.config.guide or 0, "guide_follows": "detail" if grown else "nothing"}
    # Replay alone leaves the old tags weaker, however it is weighted. A run's own guide would not fit the base.
    if replay and dataset.trigger and not grown and not given.get("guide"):
        model["kept_tags"] = base.config.kept_tags if base.base else len(base.vocabulary)
    if replay and not dataset.trigger and not dataset.index.tag_names:
        log.warning(
            "The new pictures have no tags, so only an empty prompt will draw them. "
            'With trigger="my style" they would combine with the old tags.'
        )
    batch, kimg = usual.batch, min(usual.kimg, max(_FEWEST_KIMG, len(dataset) * _EPOCHS / 1000))
    if len(dataset) < _FEW and not grown:
        model |= {"lr": _FEW_RATE * model["lr"], "warmup_steps": _FEW_WARMUP}
        batch = min(batch, _FEW_BATCH)
    elif replay:  # which doubles the pictures in a step
        batch //= 2
    if grown:
        kimg = max(kimg, _DETAIL_STEPS * batch / 1000)
    return Defaults(model, batch, kimg if len(dataset) < _FEW else usual.kimg)


def _would_forget(base: DiffusionModel, dataset: Dataset) -> bool:
    if dataset.trigger:
        return True
    if base.config.text:
        return len(dataset.kept) < base.provenance.pictures
    return bool(to_keep(base.vocabulary.counts, dataset.index.tag_names, ()))


def _enlargement(base: DiffusionModel, dataset: Dataset, wanted: object, patch: int) -> list[tuple[float, int]]:
    """A picture that grows in only one direction shows more, at the same scale."""
    ratio = min(new / old for new, old in zip(dataset.resolution, base.resolution, strict=True))
    if not wanted or ratio < _LEAST_RATIO:
        return []
    blurred = "" if isinstance(base.codec, PixelCodec) else " Enlarged latents are a blur until it has trained."
    log.info(f"Starting from the pictures of init=, enlarged from {sides(base.resolution)} by {ratio:.3g}.{blurred}")
    return [(ratio, patch)]
