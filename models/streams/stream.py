"""One client's images in order, and all the logic of learning from them."""

import numpy as np

from ..arrays import Array, Tensors, entropy, keep_last, nest, unnest
from ..classifier.bundle import Bundle
from ..classifier.heads import HeadOutput
from ..classifier.screening import changed
from ..schemas.rule import Rule, RuleChange
from ..schemas.stats import StreamStats
from ..schemas.stream_settings import StreamSettings
from .answers import Answers
from .labels import BEYOND_CHANCE, MAX_LABELLED, MAX_OUTCOMES, RECENT, LabelledExamples, Outcomes
from .methods import new_method
from .methods.contract import Answered, Method, Question
from .recent import Noted, Recent

STATE_FORMAT = 2
SCOPE = 512  # images, with `scope = stream`
REFIT_CHANGES_RIGHT = 0.5  # of the answers that it changes: the estimate counts each as a toss-up
_AT_ONCE = 32  # images, when no update is coming


class Stream:
    """Plain and synchronous. The server, `evaluate` and the Python API all answer through it."""

    def __init__(self, bundle: Bundle, settings: StreamSettings, device: str = "cpu", images: int = 0) -> None:
        """It may go on from a count of `images`, of which it knows nothing."""
        self.bundle = bundle
        self._device = device  # of a private encoder
        self._images = images
        self._start(settings)

    def reset(self) -> None:
        """Forgets what was learnt."""
        self._start(self.settings)

    def _start(self, settings: StreamSettings) -> None:
        heads, _, width = self.bundle.heads.weight.shape
        none = np.zeros(0, np.int64)
        unlabelled = LabelledExamples(none, none, np.zeros((0, width), np.float16))
        self._method = new_method(self.bundle, settings, unlabelled, self._device)  # first, since it may be refused
        self.settings = settings
        self._fresh_from = self._images
        self._updates = 0
        self._fallen_back = False
        self._labelled = self._deferred = unlabelled
        self._outcomes = Outcomes(none, none, none, none)
        self._scores = np.zeros((0, heads), np.float32)
        self._pending: Answered | None = None
        self._waited = 0  # images since the last update, of which only the fresh ones are pending
        self._last_frame = np.zeros(0, np.float32)
        self._screens = True  # false only while it stays as release 0.1.0 pinned it
        self._recent = Recent()

    def configure(self, settings: StreamSettings) -> None:
        if settings.method != self.settings.method:
            return self._start(settings)
        earlier, self.settings = self.settings, settings
        self._screens |= settings.mode != "pinned"
        if (settings.selection, settings.scope) != (earlier.selection, earlier.scope):
            self._scores = self._scores[:0]
        if self._method:
            if settings.mode != "pinned":
                self._labelled = self._labelled.updated(self._deferred, MAX_LABELLED)
                self._deferred = self._deferred.take(slice(0))
            self._method.update(settings, self._labelled)

    def predict(self, features: Array, pixels: Array | None = None, rule: RuleChange | None = None) -> Answers:
        """Answers each of the rounded features [N, D] before learning from it.

        Updates fire on the count of images, so it does not matter how they are cut into calls.
        """
        chosen = (rule or self.settings).applied_to(self.bundle.manifest.rule)
        parts, start = [], 0
        while start < len(features):
            rows = slice(start, start := start + self._until_update())
            z = features[rows].astype(np.float32)
            x, own_pixels = self.bundle.sources.project(z), None if pixels is None else pixels[rows]
            blank = self._blank(z, x)
            fresh = self._fresh(x, blank)
            question = Question(z, x, own_pixels, chosen, self._frozen(z, chosen), fresh)
            output = self._method.predict(question) if self._method else question.frozen
            parts.append(answers := self._answer(question, output.except_for(blank, question.frozen), blank))
            self._recent.add(Noted(answers, question.projected, question.frozen.probabilities))
            self._learn(question, output)
        return parts[0] if len(parts) == 1 else Answers.join(*parts)

    def add_labels(self, outcomes: Outcomes, features: Array) -> Array:
        """Takes the labels of images that it has answered, and says which of them it learnt from."""
        current = outcomes.positions >= self._fresh_from
        outcomes = outcomes.take(current)
        self._outcomes = self._outcomes.updated(outcomes, MAX_OUTCOMES, spared=RECENT)
        # Once fallen back, it must draw level before it answers again.
        self._fallen_back = self._outcomes.advantage() < (0 if self._fallen_back else -BEYOND_CHANCE)
        new = LabelledExamples(outcomes.positions, outcomes.labels, features[current].astype(np.float16))
        if not (learner := self._learner):
            # It learns nothing now, but must not go back to a label that has been corrected.
            corrections = new.take(np.isin(new.positions, self._labelled.positions))
            self._deferred = self._deferred.updated(corrections, MAX_LABELLED)
            return np.zeros_like(current)
        z = features.astype(np.float32)
        taught = current & ~self._blank(z, self.bundle.sources.project(z))
        self._labelled = self._labelled.updated(new.take(taught[current]), MAX_LABELLED)
        learner.update(self.settings, self._labelled)
        return taught

    @property
    def _learner(self) -> Method | None:
        """The method, unless the stream is frozen or pinned."""
        return None if self.settings.mode == "pinned" else self._method

    def _until_update(self) -> int:
        if not (learner := self._learner):
            return _AT_ONCE
        return max(1, learner.period - self._waited)

    @property
    def _screening(self) -> bool:
        return self._screens and not self.settings.unguarded

    def _blank(self, z: Array, x: Array) -> Array:
        return self.bundle.blanks(z, x) if self._screening else np.zeros(len(z), bool)

    def _fresh(self, x: Array, blank: Array) -> Array:
        """Which frames may be learnt from."""
        if not (self._screening and self._learner):
            return ~blank
        fresh, self._last_frame = changed(x, blank, self._last_frame)
        return fresh

    def _frozen(self, z: Array, rule: Rule) -> HeadOutput:
        alone = self.bundle.predict(z, rule)
        if self.settings.scope == "sample":
            return alone
        if self.settings.mode == "pinned":
            held = np.tile(self._scores.mean(0), (len(z), 1)) if len(self._scores) else None
            return self.bundle.predict(z, rule, held)
        sums = np.cumsum(np.vstack([np.zeros(alone.scores.shape[1]), self._scores, alone.scores]), axis=0)
        ends = len(self._scores) + 1 + np.arange(len(z))
        starts = np.maximum(0, ends - SCOPE)
        self._scores = keep_last(SCOPE, self._scores, alone.scores)
        return self.bundle.predict(z, rule, ((sums[ends] - sums[starts]) / (ends - starts)[:, None]).astype(np.float32))

    def _answer(self, question: Question, output: HeadOutput, blank: Array) -> Answers:
        frozen = question.frozen
        told = frozen if self.settings.mode == "shadow" or self._fallen_back else output
        labels, frozen_labels = output.probabilities.argmax(1), frozen.probabilities.argmax(1)
        # Self-training inflates its own confidence, so only the frozen model vouches.
        sure = frozen.probabilities[np.arange(len(labels)), labels] >= self.bundle.sources.confidence_threshold
        changes_right = REFIT_CHANGES_RIGHT if self.settings.method == "refit" else 0.0
        vouched = np.maximum(sure & ~blank, changes_right * (labels != frozen_labels))
        start, self._images = self._images, self._images + len(labels)
        return Answers(
            positions=np.arange(start, self._images),
            probabilities=told.probabilities,
            entropies=told.entropies,
            adapted=~blank & (told is not frozen),
            adapted_labels=labels,
            frozen_labels=frozen_labels,
            vouched=vouched,
            head_labels=told.head_probabilities.argmax(2),
            head_entropies=entropy(told.head_probabilities),
            scores=told.scores,
            weights=told.weights,
        )

    def _learn(self, question: Question, output: HeadOutput) -> None:
        if not (learner := self._learner) or (inputs := learner.inputs(question)) is None:
            return
        own, head_labels = output.probabilities, output.head_probabilities.argmax(2)
        new = Answered(inputs, question.frozen.probabilities, own.argmax(1), output.entropies, head_labels)
        self._pending = Answered.join(self._pending, new.take(question.fresh))
        self._waited += len(new)
        if self._waited >= learner.period:
            if len(self._pending):
                learner.learn(self._pending)
                self._updates += 1
            self._pending, self._waited = None, 0

    def counts(self) -> dict[str, int]:
        """Those of the stats that cost nothing."""
        return {"images": self._images, "updates": self._updates, "fallen_back": self._fallen_back}

    def stats(self) -> StreamStats:
        stats = self._recent.stats(self.bundle)
        return StreamStats.model_validate(self.counts() | stats | self._outcomes.accuracies)

    @property
    def nbytes(self) -> int:
        parts = [
            self._labelled,
            self._deferred,
            self._outcomes,
            self._scores,
            self._pending,
            self._method,
            *self._recent.sums.values(),
        ]
        return sum(part.nbytes for part in parts if part is not None)

    def state(self) -> Tensors:
        # A private encoder's pending inputs are images, which are never stored.
        pending = self._pending.columns() if self._pending and not self.settings.private_encoder else {}
        return {
            "format": np.array(STATE_FORMAT),
            "screens": np.array(self._screens),
            "waited": np.array(0 if self.settings.private_encoder else self._waited),
            "last_frame": self._last_frame,
            "counts": np.array([self._images, self._fresh_from, self._updates, self._fallen_back]),
            "scores": self._scores,
            **nest("lessons", self._labelled.columns()),
            **nest("deferred", self._deferred.columns()),
            **nest("outcomes", self._outcomes.columns()),
            **nest("pending", pending),
            **nest("recent", self._recent.sums),
            **nest("method", self._method.state() if self._method else {}),
        }

    def restore(self, state: Tensors) -> None:
        """Takes up the state of a stream with the same bundle and settings."""
        self._images, self._fresh_from, self._updates, fallen_back = state["counts"].tolist()
        self._fallen_back = bool(fallen_back)
        self._scores, self._last_frame, self._screens = state["scores"], state["last_frame"], bool(state["screens"])
        self._labelled = LabelledExamples(**unnest("lessons", state))
        self._deferred = LabelledExamples(**unnest("deferred", state))
        self._outcomes = Outcomes(**unnest("outcomes", state))
        self._pending = Answered(**columns) if (columns := unnest("pending", state)) else None
        self._waited = int(state["waited"])
        self._recent = Recent(unnest("recent", state))
        if self._method:
            self._method.restore(unnest("method", state))
            self._method.update(self.settings, self._labelled)
