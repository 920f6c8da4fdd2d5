"""`python -m data_prep prune`: exclude samples, undo that, or write a copy without them."""

import data_prep
from anigen.runtime.settings import Values
from data_prep.pruning.deciding import summary
from data_prep.pruning.excluding import Prune

SETTINGS = Prune


def main(values: Values) -> None:
    result = data_prep.prune(**values)
    for number, each in enumerate(result.rounds, 1):
        print(f"Round {number}: {summary(each)}, {each.how}")
    print(f"Training takes {result.kept:,} of the {result.samples:,} samples.")
