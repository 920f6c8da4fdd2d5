"""The run folder: where each file lives."""

import csv
import re
from dataclasses import dataclass
from pathlib import Path

import yaml

from anigen.runtime.errors import UserError
from anigen.runtime.files import LOCK, starts_with, write_text
from anigen.runtime.settings import Values

_HEADER = "# Written by anigen, as a record: the checkpoint holds the settings that the run continues with.\n"
_TAKEN = re.compile(r"\d{6,}\.\d{3}$")  # a snapshot's name, as opposed to a copy's
_is_record = starts_with(_HEADER.strip().encode())


@dataclass(frozen=True)
class Run:
    folder: Path

    @classmethod
    def holding(cls, weights: Path) -> "Run":
        """The run that these weights are part of, or else the folder that they are in."""
        return cls(weights.parent.parent if weights.parent.name in ("export", "checkpoints") else weights.parent)

    @property
    def checkpoint(self) -> Path:
        return self.folder / "checkpoints" / "last.ckpt"

    @property
    def config(self) -> Path:
        return self.folder / "config.yaml"

    @property
    def best(self) -> Path:
        return self.folder / "checkpoints" / "best.safetensors"

    @property
    def scoreboard(self) -> Path:
        return self.folder / "checkpoints" / "scores.json"

    @property
    def export(self) -> Path:
        return self.folder / "export" / "model.safetensors"

    @property
    def reals(self) -> Path:
        return self.folder / "samples" / "reals.png"

    @property
    def table(self) -> Path:
        return self.folder / "metrics.csv"

    @property
    def pruning(self) -> Path:
        return self.folder / "pruning"

    def snapshot(self, images: int) -> Path:
        return self.folder / "checkpoints" / f"{_kimg_name(images)}.safetensors"

    def preview(self, images: int) -> Path:
        return self.folder / "samples" / f"{_kimg_name(images)}.png"

    def holds_files(self) -> bool:
        """Besides the lock, and what an interrupted write leaves."""
        return any(
            path.is_file() and path.name != LOCK and path.suffix != ".partial" for path in self.folder.rglob("*")
        )

    def check_unused(self) -> None:
        """A new run may start in an empty folder, or over a start that saved nothing."""
        if self.export.exists() or any(self.checkpoint.parent.glob("*.safetensors")):
            raise UserError(
                f"{self.folder} holds a model, but no {self.checkpoint.name} to continue from. "
                f"Start from its weights with init={self.folder} and another run=."
            )
        if self.holds_files() and not _is_record(self.config):
            raise UserError(f"{self.folder} holds files that are not a run. Choose another run=.")

    def write_config(self, settings: Values) -> None:
        text = yaml.safe_dump(dict(settings), sort_keys=False, allow_unicode=True)
        write_text(self.config, _HEADER + text)

    def recorded(self) -> Values | None:
        """The settings in config.yaml, if a run wrote it."""
        if not _is_record(self.config):
            return None
        try:
            settings = yaml.safe_load(self.config.read_bytes())
            if settings["run"] and settings["data"]["path"] and settings["model"]["family"]:
                return dict(settings)
        except (yaml.YAMLError, KeyError, TypeError):
            pass
        raise UserError(f"{self.config} is not as the run wrote it. Move it away: continuing the run writes it again.")

    def metrics(self) -> list[dict[str, float]]:
        """The table's rows, each with only the columns that it fills."""
        text = self.table.read_text(encoding="utf-8-sig") if self.table.exists() else ""
        whole_lines = text.split("\n")[:-1]  # a kill can cut the last one
        try:
            rows = [{name: float(cell) for name, cell in row.items() if cell} for row in csv.DictReader(whole_lines)]
        except (TypeError, ValueError):
            raise UserError(f"{self.table} is not as the run wrote it. Move it away to start a new one.") from None
        return [row for row in rows if "kimg" in row]

    def snapshots(self) -> dict[str, Path]:
        """By kimg, the earliest first."""
        return {_short(path.stem): path for path in sorted(self.checkpoint.parent.glob("[0-9]*.safetensors"))}

    def weights(self, checkpoint: str | None = None) -> Path:
        """The export or, by name, a snapshot: `best`, `last`, its file, or its kimg, whole if that is unambiguous."""
        if checkpoint == "last" and (taken := [path for path in self.snapshots().values() if _TAKEN.match(path.stem)]):
            return taken[-1]
        if checkpoint in (None, "last"):
            # Users also name an export's file, or its folder.
            if found := [path for path in (self.folder, self.export, self.folder / self.export.name) if path.is_file()]:
                return found[0]
            if not self.folder.exists():
                raise UserError(f"{self.folder} does not exist. Name a run folder or an exported model.")
            raise UserError(f"{self.folder} holds no trained model. A run exports its first after 30 seconds.")
        files = self.snapshots() | ({"best": self.best} if self.best.exists() else {})
        name = _short(Path(str(checkpoint)).name.removesuffix(".safetensors"))
        matches = [name] if name in files else [known for known in files if known.partition(".")[0] == name]
        if len(matches) != 1:
            raise UserError(f"checkpoint={checkpoint} is not one of {self.folder}'s: {', '.join([*files, 'last'])}.")
        return files[matches[0]]


def _kimg_name(images: int) -> str:
    return f"{images // 1000:06d}.{images % 1000:03d}"


def _short(name: str) -> str:
    return f"{float(name):.3f}".rstrip("0").rstrip(".") if re.fullmatch(r"\d+(\.\d+)?", name) else name
