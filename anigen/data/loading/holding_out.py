"""Which pictures a run keeps out of training, to score its snapshots against."""

from anigen.data.loading.dataset import Dataset, fixed_choice
from anigen.runtime.errors import UserError
from anigen.runtime.files import digest

_SHARE, _MOST = 10, 1024  # one in ten
_SPARED_FROM = 1000  # pictures
_CANDIDATES = 20_000  # whose keys are read, each with a request if the shards are remote


def usual_count(dataset: Dataset) -> int:
    """None of a small dataset, and none of clips, which come with a split of their own."""
    own = int((dataset.kept < len(dataset.own)).sum())
    return min(_MOST, own // _SHARE) if own >= _SPARED_FROM and not len(dataset.clips) else 0


def choose(dataset: Dataset, count: int) -> dict[str, int]:
    """The keys and samples of `count` pictures. A key's hash decides, so neither order nor seed matters."""
    if not count:
        return {}
    if len(dataset.clips):
        raise UserError(f"{dataset.name} holds clips, whose split `clips` chose. Leave out evaluate.held_out={count}.")
    kept = dataset.kept[dataset.kept < len(dataset.own)]
    if not 2 <= count <= len(kept) // 2:
        raise UserError(f"evaluate.held_out={count}: give 0, or from 2 to half of the {len(kept):,} pictures.")
    samples = fixed_choice(kept, max(count, _CANDIDATES))
    keys = dict(zip(dataset.keys(samples), samples, strict=True))
    return {key: keys[key] for key in sorted(keys, key=digest)[:count]}
