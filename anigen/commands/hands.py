"""Dropping generated pictures that show a hand, which models draw badly."""

from PIL import Image

from anigen.vision import yolo
from anigen.vision.boxes import ONLY_CLASS, kind_of
from anigen.vision.weights import Weights


class HandCheck:
    def __init__(self, file: str | None, threshold: float, device: str) -> None:
        weights = Weights(file, "hand_detector") if file else yolo.published("hand", "hand_detector")
        self._detector, self._threshold = yolo.Yolo(weights, "hand", device=device), threshold

    def finds_one(self, picture: Image.Image) -> bool:
        (found,) = self._detector([picture])
        return any(
            each.score >= self._threshold and (each.label == ONLY_CLASS or kind_of(each.label) == "hand")
            for each in found
        )
