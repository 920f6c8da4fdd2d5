"""Where a pretrained model's file is: on this machine, or on the Hugging Face Hub."""

from dataclasses import dataclass
from pathlib import Path

from anigen.runtime.errors import UserError
from anigen.runtime.files import file_digest, user_path

HUB = "https://huggingface.co"


@dataclass(frozen=True)
class WeightsFile:
    file: str
    setting: str  # that names a local file instead
    repository: str | None = None
    revision: str | None = None
    remedy: str = ""  # for a failed download

    def __getstate__(self) -> dict[str, object]:
        """A cluster's worker runs in another folder."""
        return vars(self) | ({} if self.repository else {"file": str(user_path(self.file).absolute())})

    def path(self) -> Path:
        """Downloads on first use."""
        if not self.repository:
            if not (path := user_path(self.file)).is_file():
                raise UserError(f"{self.setting}={self.file} is not a file.")
            return path
        from huggingface_hub import hf_hub_download

        try:
            return Path(hf_hub_download(self.repository, self.file, revision=self.revision))
        except (OSError, ValueError) as error:
            usual = f"Get a copy from {HUB}/{self.repository} by other means, and name it with {self.setting}=."
            raise UserError(
                f"Cannot download {self.file} from {self.repository} on the Hugging Face Hub "
                f"({type(error).__name__}). {self.remedy or usual}"
            ) from None

    def identity(self) -> str:
        """Changes with the weights, and not with their place. It needs no download."""
        if self.repository:
            return f"{self.file}@{(self.revision or 'main')[:8]}"
        return file_digest(self.path())[:12]
