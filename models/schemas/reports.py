"""What is told of streams, labels and past answers. Server and client share these shapes."""

from datetime import datetime
from typing import Annotated, Literal, Self

from pydantic import ConfigDict, Field, model_validator

from .measures import Measures
from .options import Options
from .prediction import Prediction
from .stats import StreamStats
from .stream_settings import StreamSettings

MAX_TEXT = 1024
MAX_LABELS = 10_000
MAX_FRAME = 48 * 2**20

Text = Annotated[str, Field(max_length=MAX_TEXT, pattern=r"^[^\x00]*$")]
LabelStatus = Literal["applied", "recorded", "unknown_prediction", "unknown_class"]


class Label(Options):
    """The true class of a prediction, which is named by its `id`, or by its `stream` and `ref`."""

    id: Text | None = None
    stream: Text | None = None
    ref: Text | None = None
    true_label: Text

    @model_validator(mode="after")
    def _names_a_prediction(self) -> Self:
        if self.id is None and self.ref is None:
            raise ValueError("name the prediction by its id, or by its stream and ref")
        return self


class PastPrediction(Prediction):
    owner: str
    stream: str | None
    adapted_label: str
    """The method's answer, even where the frozen one was given."""
    model: str
    time: datetime
    true_label: str | None


class StreamReport(Measures, StreamStats, StreamSettings):
    """A stream's settings, its stats without labels, and its results with them."""

    model_config = ConfigDict(extra="ignore")

    owner: str
    name: str
    locked: bool
