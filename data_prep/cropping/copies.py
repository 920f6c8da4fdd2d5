"""The rules whose verdict on a crop depends on other pictures: duplicates, and the cap on a character."""

from collections.abc import Iterator, Sequence

from anigen.data.ingest.following import History
from anigen.data.store.records import SampleRecord
from data_prep.cropping import grades
from data_prep.cropping.replacing import CropLedger, Kept, signed
from data_prep.cropping.settings import Cropping
from data_prep.cropping.worker import Crop, Picture

_LARGER_BOX = 1.5  # times the area, which is more than a detector's boxes of one face differ by

Verdict = tuple[Crop, str | None, str | None]  # any reason to reject it, and any published key that it takes over


class Copies:
    def __init__(self, ledger: CropLedger, history: History, settings: Cropping) -> None:
        self._ledger, self._history, self._settings = ledger, history, settings

    def judge(self, picture: Picture, frame: int | None, crops: Sequence[Crop]) -> Iterator[Verdict]:
        """The crops of one picture or frame. Record each before asking for the next.

        Whole pictures are compared first, since a detector boxes a resized or mirrored copy a little differently.
        """
        ledger, copied, vacant = self._ledger, None, list[Kept]()
        passed = [crop for crop in crops if not crop.reason]
        whole = picture.signatures[frame] if passed and not self._settings.duplicates else None
        if whole and (original := ledger.original(whole, whole=True, besides=signed(picture.name, frame))):
            rivals, ours = ledger.kept(original), self._grade(picture.name, passed[0].record)
            better = rivals and ours.beats(self._grade(rivals[0].name, self._published(rivals[0])))
            if better and self._take_back(original, rivals, picture):
                vacant = rivals
            else:
                copied = f"{'exact' if ledger.content(original) == picture.digest else 'near'} duplicate: of {original}"
        only = len(vacant) == 1 == len(passed)
        for crop in crops:
            if reason := crop.reason or copied:
                yield crop, reason, None
            else:
                reason, replaced = self._among_crops(picture, crop)
                yield crop, reason or self._cap(picture), self._key(crop, [*replaced, *vacant], only or bool(replaced))

    def _among_crops(self, picture: Picture, crop: Crop) -> tuple[str | None, list[Kept]]:
        """Any reason to reject it, and any crop that it replaces."""
        assert crop.signature
        if self._settings.duplicates or not (original := self._ledger.original(crop.signature, whole=False)):
            return None, []
        rivals = [each for each in self._ledger.kept(original) if crop.signature.matches(each.thumbnail)][:1]
        if rivals and crop.box.area > _LARGER_BOX * rivals[0].box.area and self._take_back(original, rivals, picture):
            return None, rivals
        return f"near duplicate: of a crop of {original}", []

    def _take_back(self, view: str, rivals: Sequence[Kept], better: Picture) -> bool:
        """Unless the cap would then refuse the better copy, and leave neither."""
        casts = [self._ledger.cast(each.key) or self._published(each).get("characters", []) for each in rivals]
        if not set(self._capped(better)) <= set(casts[0]):
            return False
        for rival, cast in zip(rivals, casts, strict=True):
            self._ledger.take_back(view, rival, f"near duplicate: of {better.name}, a better copy", cast)
        return True

    def _key(self, crop: Crop, vacant: Sequence[Kept], certain: bool) -> str | None:
        """That of the published sample which showed the same, so that pruning still holds."""
        assert crop.signature
        for each in vacant:
            same = certain or crop.signature.resembles(each.thumbnail)
            if same and self._published(each) and not self._ledger.has_key(each.key):
                return each.key
        return None

    def _grade(self, name: str, sample: SampleRecord) -> grades.Grade:
        """An older ledger has none, but its samples have their pictures' sizes."""
        return self._ledger.grade(name) or grades.of_size(tuple(sample.get("original_size", [0])))

    def _published(self, crop: Kept) -> SampleRecord:
        return self._history.samples.record(crop.key) or SampleRecord()

    def _cap(self, picture: Picture) -> str | None:
        return next((f"character cap: {each}" for each in self._capped(picture)), None)

    def _capped(self, picture: Picture) -> list[str]:
        cap = self._settings.per_character
        return [each for each in picture.record.get("characters", ()) if cap and self._ledger.crops_of(each) >= cap]
