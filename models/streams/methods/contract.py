"""What a stream asks of its method."""

from dataclasses import dataclass
from typing import Protocol

from ...arrays import Array, Tensors
from ...classifier.heads import HeadOutput
from ...rows import Rows
from ...schemas.rule import Rule
from ...schemas.stream_settings import StreamSettings
from ..class_mix import ClassMix
from ..labels import LabelledExamples


@dataclass(frozen=True)
class Question:
    """Consecutive images to predict."""

    features: Array  # [N, D]
    projected: Array  # [N, P]
    pixels: Array | None  # missing in a replay
    rule: Rule
    frozen: HeadOutput
    fresh: Array  # [N]: false for a frame that is blank, or the same as the one before it


@dataclass(frozen=True)
class Answered(Rows):
    """Consecutive images that have been predicted, and may now be learnt from."""

    inputs: Array  # what the method asked to keep of each
    frozen: Array  # [N, C]
    labels: Array  # [N]: the method's answers
    entropies: Array  # [N]
    head_labels: Array  # [N, H]


class Method(Protocol):
    @property
    def period(self) -> int:
        """Images between updates."""

    @property
    def nbytes(self) -> int:
        """The memory that it holds."""

    def inputs(self, question: Question) -> Array | None:
        """What it needs of each image in order to learn, or None if the question lacks that."""

    def predict(self, question: Question) -> HeadOutput:
        """The frozen output itself, while it has learnt nothing."""

    def learn(self, batch: Answered) -> None: ...

    def update(self, settings: StreamSettings, labelled: LabelledExamples, mix: ClassMix) -> None:
        """Takes the stream's settings, all its labelled images and its site's mix, when any has changed."""

    def answer_again(self, positions: Array, z: Array) -> Array | None:
        """Today's probabilities [N, C] for past images, as if they had no labels. None if it cannot unlearn those."""

    def state(self) -> Tensors:
        """What was learnt without labels: finite, of bounded size, and with no image in it."""

    def restore(self, state: Tensors) -> None: ...
