"""Whether a bundle gets an INT8 encoder. Source images alone decide."""

import numpy as np

from ...models.arrays import Array
from ...models.classifier.bundle import Bundle
from ...models.encoders.encoder import Encoder
from ...models.encoders.runtime import OnnxRuntime
from ..data.dataset import Dataset
from ..data.features import features_of, pixel_batches
from ..evaluation.scores import figures
from ..progress import say
from .quantise import quantised_graph, rescaled

SAMPLE = 256  # images that set the features' scales; the first batch of them sets the ranges
MAX_LOSS = 0.005  # of balanced accuracy
MAX_SHIFT = 1.0  # `refit`'s gate is then a fifth open, and the alerts start at 5


def try_int8(
    bundle: Bundle, encoder: Encoder, images: Array, z: Array, validation: Dataset, z_validation: Array, seed: int
) -> bytes:
    """Makes an INT8 graph from training images and their features, and adds it to the bundle if it passes."""
    say("Quantising the encoder")
    preprocessing = bundle.manifest.preprocessing
    sample = np.random.default_rng(seed).permutation(len(images))[:SAMPLE]
    graph = quantised_graph(encoder.cpu(), next(pixel_batches(images[sample], preprocessing)))
    graph = rescaled(graph, features_of(images[sample], preprocessing, OnnxRuntime(graph)), z[sample])
    rough = features_of(validation.images, preprocessing, OnnxRuntime(graph), "Checking INT8")
    bundle.graphs.pop("int8", None)
    if fault := int8_fault(bundle, rough, z_validation, validation.labels):
        say(f"INT8 {fault} on source validation, so this bundle serves in fp32")
    else:
        bundle.graphs["int8"] = graph
    return graph


def int8_fault(bundle: Bundle, z: Array, z_exact: Array, labels: Array) -> str | None:
    """Notes in the manifest how the validation images' INT8 features compare, and says what is wrong with them."""
    manifest, sources = bundle.manifest, bundle.sources
    manifest.int8_validation = figures(bundle.predict(z).probabilities, labels)
    # The same images both ways, so what is left is the shift that a stream would see in the precision alone.
    moved = (sources.project(z) - sources.project(z_exact)).mean(0)
    manifest.int8_shift = float(sources.size(moved))
    assert manifest.validation
    if not (loss := manifest.validation.balanced_accuracy - manifest.int8_validation.balanced_accuracy) < MAX_LOSS:
        return f"lost {100 * loss:.1f} points"
    if not manifest.int8_shift < MAX_SHIFT:
        return f"looks like a shift of {manifest.int8_shift:.1f}"
    return None
