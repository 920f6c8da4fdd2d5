"""The pictures that a run trains on: opening them, and finding them again from its folder."""

from anigen.data.imaging import images
from anigen.data.loading.dataset import Dataset
from anigen.data.loading.mixing import mixed
from anigen.data.loading.opening import Fit, open_dataset
from anigen.data.metadata import tags
from anigen.runtime.errors import UserError
from anigen.runtime.settings import Values, reduced, sides
from anigen.training import checkpoint, locations
from anigen.training.run import Run


def open_training_data(path: str, settings: Values, resolution: tuple[int, int] | None, fit: Fit = reduced) -> Dataset:
    """With the run's trigger and mix, and whole where it crops or zooms."""
    whole = bool(settings.get("random_crop") or settings.get("zoom"))
    own = open_dataset(path, resolution, fit, whole).tagged(tags.split(settings.get("trigger") or ""))
    dataset = mixed(own, settings["data"].get("mix"), whole)
    readable = dataset.read(dataset.subset(64))[1] if settings.get("zoom") else []
    sizes = [images.upright_size(dataset.picture_bytes(i)) for i in readable]
    if sizes and all(images.scale(size, dataset.resolution, "crop") >= 1 for size in sizes):
        raise UserError(f"zoom= needs pictures larger than {sides(dataset.resolution)}. Give a lower resolution=.")
    return dataset


def data_path(run: Run) -> str:
    """Where the run's own dataset is now. One that is not where it was must prove to be the same."""
    if not (recorded := run.recorded()):
        raise UserError(f"{run.folder} does not say where its pictures are. Name them with data=.")
    settings = locations.relocated(recorded, run.folder)
    path: str = settings["data"]["path"]
    moved = not locations.same_place(path, recorded["data"]["path"])
    if moved and (saved := checkpoint.latest(run.checkpoint, tidy=False)):
        width, height = settings["resolution"]
        if open_training_data(path, settings, (width, height)).contents != saved["dataset"]:
            raise UserError(
                f"{run.folder} has moved, and {path} does not hold the pictures that it trained on. "
                "Name the dataset with data=."
            )
    return path
