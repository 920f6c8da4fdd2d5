"""`python -m data_prep find`: rank a dataset by likeness to a few examples."""

import data_prep
from anigen.commands.cli import usage
from anigen.runtime.settings import Values
from data_prep.pruning.finding import Find

SETTINGS = Find


def main(values: Values) -> None:
    result = data_prep.find(**values | {"out": "samples" if values["out"] is None else values["out"]})
    print(f"{len(result.matches):,} of {len(result.ranked):,} samples match. Look through {result.page}.")
    if values["tag"] or values["only"]:
        print(f"To list the rounds, of which undo= takes one back: {usage.data_line('prune', data=result.data)}")
    else:
        print(
            "Then repeat this with tag=NAME or only=true; or correct the page, save it, and run one of:\n"
            f"  {usage.data_line('retag', data=result.data, list='decisions.csv', add='NAME')}\n"
            f"  {usage.data_line('prune', data=result.data, list='decisions.csv')}"
        )
