"""The base of every group of settings that a user can type."""

from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from .errors import AcclimateError, unknown


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _suggest_for_misspelt(cls, values: Any) -> Any:
        for name in values if isinstance(values, dict) and cls.model_config["extra"] == "forbid" else ():
            if name not in cls.model_fields:
                raise ValueError(str(unknown("setting", name, cls.model_fields)))
        return values

    @classmethod
    def parse(cls, values: dict[str, Any]) -> Self:
        """Checks the values, and words any fault for the user."""
        try:
            return cls(**values)
        except ValidationError as error:
            raise AcclimateError(in_words(error.errors())) from None


def in_words(faults: Iterable[Mapping[str, Any]]) -> str:
    """Pydantic's first few faults as sentences."""
    sentences = []
    for fault in islice(faults, 3):
        place = ".".join(str(part) for part in fault["loc"])
        cause = fault["msg"].removeprefix("Value error, ").rstrip(".")
        sentences.append(f"{place}: {cause}." if place else f"{cause}.")
    return " ".join(sentences)
