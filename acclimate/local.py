"""Training and predicting in this process, with no server."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from .models.classifier.bundle import Bundle
from .models.encoders.runtime import BATCH, Runtime, rounded
from .models.errors import FULL, needs
from .models.images.inputs import Images, image_name, with_refs
from .models.schemas.expected_mix import check_expected_mix
from .models.schemas.identity import LOCAL, UNNAMED, StreamKey
from .models.schemas.prediction import Detail, Prediction
from .models.schemas.stream_settings import StreamSettings
from .models.streams.stream import Stream


class LocalStream:
    """Predicts images in order, and learns from them. What it learns lives only as long as it does."""

    def __init__(self, bundle: Bundle, runtime: Runtime, settings: StreamSettings) -> None:
        check_expected_mix(settings.expected_mix, bundle.manifest.classes)
        self._runtime = runtime
        self._stream = Stream(bundle, settings, runtime.device)

    def predict(
        self,
        images: Images,
        *,
        refs: Sequence[str | None] | None = None,
        top_k: int | None = None,
        explain: bool = False,
    ) -> list[Prediction]:
        """Takes paths, bytes, PIL images or uint8 arrays. If one is bad, none is learnt from."""
        detail = Detail.parse({"top_k": top_k, "explain": explain})
        if not (named := with_refs(images, refs)):
            return []
        manifest = self._stream.bundle.manifest
        features, kept = [], []
        for start in range(0, len(named), BATCH):
            batch = enumerate(named[start : start + BATCH], start)
            pixels = np.stack([manifest.preprocessing.pixels(image, image_name(i, ref)) for i, (image, ref) in batch])
            features.append(rounded(self._runtime(pixels)))
            if self._stream.settings.private_encoder:
                kept.append(pixels)
        answers = self._stream.predict(np.concatenate(features), np.concatenate(kept) if kept else None)
        ids = StreamKey(LOCAL, UNNAMED).new_ids(len(named))
        return answers.worded(manifest, ids, [ref for _, ref in named], detail, recorded=False)

    def reset(self) -> None:
        """Forgets what was learnt."""
        self._stream.reset()


class Model:
    """A bundle, ready to predict."""

    def __init__(self, bundle: Bundle, runtime: Runtime) -> None:
        self._bundle = bundle
        self._runtime = runtime
        self.classes = list(bundle.manifest.classes)
        self.domains = list(bundle.manifest.domains)
        self.fingerprint = bundle.manifest.fingerprint

    def predict(
        self,
        images: Images,
        *,
        refs: Sequence[str | None] | None = None,
        selection: str | None = None,
        gamma: float | None = None,
        mix: str | None = None,
        top_k: int | None = None,
        explain: bool = False,
    ) -> list[Prediction]:
        """The frozen model's answers."""
        frozen = self.stream(method="frozen", selection=selection, gamma=gamma, mix=mix)
        return frozen.predict(images, refs=refs, top_k=top_k, explain=explain)

    def stream(self, **settings: Any) -> LocalStream:
        """A new stream, with the settings that a server's stream takes."""
        return LocalStream(self._bundle, self._runtime, StreamSettings.parse(settings))


def load(bundle: str | PathLike[str], *, device: str = "auto", precision: str = "auto") -> Model:
    """Opens a bundle."""
    opened = Bundle.read(Path(bundle))
    return Model(opened, opened.runtime(device, precision))


def train(
    data: str | PathLike[str],
    out: str | PathLike[str],
    *,
    config: str | PathLike[str] | None = None,
    overwrite: bool = False,
    resume: bool = False,
    **settings: Any,
) -> Model:
    """Trains on `data` and writes the bundle `out`. The settings are those of `acclimate train`."""
    with needs("Training", FULL):
        from .training.settings import TrainingSettings, read_config
        from .training.train import train_bundle

    checked = TrainingSettings.parse((read_config(Path(config)) if config else {}) | settings)
    bundle = train_bundle(Path(data), Path(out), checked, overwrite, resume)
    return Model(bundle, bundle.runtime(checked.device))
