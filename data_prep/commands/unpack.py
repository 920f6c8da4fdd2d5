"""`python -m data_prep unpack`: write a dataset as other tools take it."""

import data_prep
from anigen.runtime.settings import Values, counted
from data_prep.unpacking import Unpack

SETTINGS = Unpack


def main(values: Values) -> None:
    result = data_prep.unpack(**values)
    print(f"{result.path} holds {counted(result.samples, 'picture')}, {result.tagged:,} with tags.")
    if result.excluded:
        print(f"Left out {counted(result.excluded, 'sample')} that training does not take.")
