"""The classic face detector: an OpenCV cascade, such as nagadomi's lbpcascade_animeface.xml."""

import functools
import multiprocessing
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from anigen.pretrained.boxes import Box, Detection
from anigen.pretrained.weights import WeightsFile
from anigen.runtime.errors import UserError

PUBLISHED = "https://raw.githubusercontent.com/nagadomi/lbpcascade_animeface/master/lbpcascade_animeface.xml"
_SCALE_STEP = 1.1
LEAST_SCORE = 4  # from here up, filtering by score gives the boxes that OpenCV's minNeighbors = score - 1 gives


@dataclass(frozen=True)
class Cascade:
    """A detection's score is the number of overlapping windows that found it."""

    weights: WeightsFile
    min_size: int

    def identity(self) -> str:
        return f"cascade {self.weights.identity()} from {self.min_size} px"

    @functools.cached_property
    def _classifier(self) -> Any:
        import cv2

        if multiprocessing.parent_process():  # a worker process, of which each core has one
            cv2.setNumThreads(1)
        classifier = cv2.CascadeClassifier()
        try:  # from memory, since on Windows OpenCV opens only ASCII paths
            text = self.weights.path().read_text(encoding="utf-8-sig")
            storage = cv2.FileStorage(text, cv2.FILE_STORAGE_READ | cv2.FILE_STORAGE_MEMORY)
            if classifier.read(storage.getFirstTopLevelNode()):
                return classifier
        except (cv2.error, SystemError, UnicodeDecodeError):
            pass
        raise UserError(f"{self.weights.file} is not an OpenCV cascade. Download the raw .xml file, not its web page.")

    def __call__(self, pictures: Sequence[Image.Image]) -> list[list[Detection]]:
        import cv2

        found = []
        for picture in pictures:
            grey = cv2.equalizeHist(cv2.cvtColor(np.asarray(picture), cv2.COLOR_RGB2GRAY))
            options = {"scaleFactor": _SCALE_STEP, "minNeighbors": LEAST_SCORE - 1, "minSize": (self.min_size,) * 2}
            boxes, counts = (np.asarray(each).tolist() for each in self._classifier.detectMultiScale2(grey, **options))
            found.append(
                [Detection("face", Box(x, y, x + w, y + h), n) for (x, y, w, h), n in zip(boxes, counts, strict=True)]
            )
        return found
