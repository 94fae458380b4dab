"""What a killed run resumes from."""

import hashlib
import os
import pickle
from pathlib import Path
from typing import Any

import torch

from ...models.errors import AcclimateError
from ..data.split import Division
from ..settings import TrainingSettings
from .parallel import is_first

FORMAT_VERSION = 1


def checkpoint_path(out: Path) -> Path:
    return Path(f"{out.resolve()}.checkpoint")


class Checkpoint:
    """One file beside the bundle. Only a run with the same settings and images may take it up."""

    def __init__(self, out: Path, settings: TrainingSettings, data: Division) -> None:
        self.path = checkpoint_path(out)
        self._draft = self.path.with_suffix(".checkpoint-part")
        columns = (data.digests, data.train.labels, data.train.origins, data.validation.labels)
        images = hashlib.sha256(b"".join(column.tobytes() for column in columns)).hexdigest()
        # Paths and the device may change when a run moves to another machine.
        self._run = settings.model_dump(mode="json", exclude={"device", "weights", "mnist", "image_root"}) | {
            "images": images
        }

    def save(self, state: dict[str, Any]) -> None:
        if is_first():
            with self._draft.open("wb") as file:
                torch.save({"format_version": FORMAT_VERSION, "run": self._run, "state": state}, file)
                file.flush()
                os.fsync(file.fileno())
            self._draft.replace(self.path)

    def load(self) -> dict[str, Any] | None:
        if not self.path.exists():
            return None
        try:
            saved = torch.load(self.path, map_location="cpu", weights_only=True)
            version = saved["format_version"]
        except (OSError, RuntimeError, EOFError, KeyError, pickle.UnpicklingError):
            raise AcclimateError(f"{self.path} is damaged. Delete it to start again.") from None
        if version > FORMAT_VERSION:
            raise AcclimateError(f"{self.path} was written by a later version. Upgrade Acclimate.")
        if changed := [name for name, value in saved["run"].items() if self._run.get(name) != value]:
            raise AcclimateError(
                f"{self.path} is of a run that differs in: {', '.join(changed)}. "
                "Repeat that run's command, or start again with --overwrite in place of --resume."
            )
        return saved["state"]

    def remove(self) -> None:
        for file in (self.path, self._draft):
            file.unlink(missing_ok=True)
