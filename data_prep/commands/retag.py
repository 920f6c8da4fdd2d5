"""`python -m data_prep retag`: add and remove tags."""

import data_prep
from anigen.commands.cli import usage
from anigen.runtime.settings import Values, counted
from data_prep.pruning.retagging import Retag

SETTINGS = Retag


def main(values: Values) -> None:
    result = data_prep.retag(**values)
    print(f"Changed the tags of {counted(len(result.changed), 'sample')}.")
    if result.changed:
        print(f"To take that back: {usage.data_line('prune', data=result.path, undo='last')}")
