"""What a training run can be told."""

import re
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from ..models.images import Side
from ..models.options import Options


def _height_and_width(size: object) -> object:
    if not isinstance(size, int | str):
        return size
    if not (sides := re.fullmatch(r"(\d+)(?:\s*[xX×]\s*(\d+))?", str(size).strip())):
        raise ValueError("give one number, such as 224, or height x width, such as 192x256")
    return sides[1], sides[2] or sides[1]


def _listed(names: object) -> object:
    return [names] if isinstance(names, str) else names


class TrainingSettings(Options):
    preset: Literal["drm", "erm"] = "drm"
    holdout: Annotated[list[str], BeforeValidator(_listed)] = Field(default=[])
    backbone: str = "resnet18.a1_in1k"
    freeze_encoder: bool = False
    steps: int = Field(default=1000, ge=1)
    batch_size: int = Field(default=48, ge=1)
    """Images in a step, shared equally among the domains."""
    learning_rate: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    augment: Literal["full", "crop", "none"] | None = None
    image_size: Annotated[tuple[Side, Side] | None, BeforeValidator(_height_and_width)] = None
    seed: int = Field(default=0, ge=0, lt=2**32)
    device: Literal["auto", "cpu", "cuda"] = "auto"

    @property
    def pretrained(self) -> bool:
        return self.backbone != "conv4"

    @property
    def domain_heads(self) -> bool:
        return self.preset == "drm"

    def with_defaults(self) -> "TrainingSettings":
        """Fills in what depends on the backbone. `conv4` is for digits, which must not be mirrored."""
        rate, augment = (1e-4, "full") if self.pretrained else (2e-3, "crop")
        defaults = {"learning_rate": self.learning_rate or rate, "augment": self.augment or augment}
        return self.model_copy(update=defaults)
