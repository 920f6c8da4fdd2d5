"""How many samples a run scores, and when, so that scoring takes under 5% of its training time."""

from anigen.training.clock import Clock

SHARE = 0.04  # which leaves room for estimates that were too low
COUNTS = (64, 128, 256, 512, 1024, 2048)
_SCORES, _LONGEST_WAIT = 8, 600  # a run can afford that many scores, and one in so many seconds
_GROWTH, _LEAST_GAP, _MOST_GAP = 1.2, 30, 3600  # of the seconds trained, from one score to the next


def count_for(seconds_each: float, clock: Clock) -> int:
    allowed = SHARE * min(clock.expected_seconds / _SCORES, _LONGEST_WAIT)
    return max((count for count in COUNTS if count * seconds_each <= allowed), default=COUNTS[0])


def affords(spent: float, cost: float, last_cost: float, clock: Clock) -> bool:
    """Whether there is time for `cost` now, and then for the score of the last snapshot."""
    return spent + cost <= SHARE * clock.seconds and spent + cost + last_cost <= SHARE * clock.expected_seconds


def is_due(scored_at: float, clock: Clock) -> bool:
    return clock.seconds - scored_at >= min(max((_GROWTH - 1) * scored_at, _LEAST_GAP), _MOST_GAP)
