"""Making and curating datasets. Each function takes the settings of its command, and returns what it made.

Names are imported on first use, so importing this package loads neither torch nor OpenCV.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from anigen.data.ingest.building import BuildResult
    from data_prep.clipping.pipeline import ClipsResult, clips
    from data_prep.cropping.pipeline import crop
    from data_prep.detection.training import DetectorResult, train_detector
    from data_prep.inspecting import InspectResult, inspect
    from data_prep.packing import pack
    from data_prep.pruning.excluding import PruneResult, prune
    from data_prep.pruning.finding import FindResult, find
    from data_prep.pruning.ranking import RankResult, rank
    from data_prep.pruning.retagging import RetagResult, retag
    from data_prep.streaming import as_webdataset
    from data_prep.tagging import TagResult, tag
    from data_prep.unpacking import UnpackResult, unpack

__all__ = [
    "BuildResult",
    "ClipsResult",
    "DetectorResult",
    "FindResult",
    "InspectResult",
    "PruneResult",
    "RankResult",
    "RetagResult",
    "TagResult",
    "UnpackResult",
    "as_webdataset",
    "clips",
    "crop",
    "find",
    "inspect",
    "pack",
    "prune",
    "rank",
    "retag",
    "tag",
    "train_detector",
    "unpack",
]

_MODULES = {
    "anigen.data.ingest.building": ["BuildResult"],
    "data_prep.clipping.pipeline": ["ClipsResult", "clips"],
    "data_prep.cropping.pipeline": ["crop"],
    "data_prep.detection.training": ["DetectorResult", "train_detector"],
    "data_prep.inspecting": ["InspectResult", "inspect"],
    "data_prep.packing": ["pack"],
    "data_prep.pruning.excluding": ["PruneResult", "prune"],
    "data_prep.pruning.finding": ["FindResult", "find"],
    "data_prep.pruning.ranking": ["RankResult", "rank"],
    "data_prep.pruning.retagging": ["RetagResult", "retag"],
    "data_prep.streaming": ["as_webdataset"],
    "data_prep.tagging": ["TagResult", "tag"],
    "data_prep.unpacking": ["UnpackResult", "unpack"],
}

if not TYPE_CHECKING:  # or type checkers would accept any name

    def __getattr__(name: str) -> object:
        for module, names in _MODULES.items():
            if name in names:
                return getattr(importlib.import_module(module), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
