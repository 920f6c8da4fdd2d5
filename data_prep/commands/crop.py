"""`python -m data_prep crop`: illustrations to a dataset of faces, portraits, figures or hands."""

import data_prep
from anigen.runtime.settings import Setting, Values, describe
from data_prep.commands.printing import print_build
from data_prep.cropping.settings import DETECTORS, Cropping

SETTINGS = Cropping


def groups() -> dict[str, dict[str, list[Setting]]]:
    def listed(name: str) -> list[Setting]:
        return [each._replace(default=name) if each.name == "name" else each for each in describe(DETECTORS[name])]

    return {"detector": {name: listed(name) for name in DETECTORS}}


def main(values: Values) -> None:
    print_build(data_prep.crop(**values))
