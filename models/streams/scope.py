"""The frozen model's answers in a stream, whose heads may be scored on its latest images together."""

import numpy as np

from ..arrays import Array, keep_last
from ..classifier.bundle import Bundle
from ..classifier.heads import HeadOutput
from ..schemas.rule import Rule
from ..schemas.stream_settings import StreamSettings

SCOPE = 512  # images, with `scope = stream`


def frozen_in_scope(
    bundle: Bundle, settings: StreamSettings, rule: Rule, z: Array, scores: Array
) -> tuple[HeadOutput, Array]:
    """Takes the heads' scores [N, H] on the images before, and returns them with these images' added."""
    alone = bundle.predict(z, rule)
    if settings.scope == "sample":
        return alone, scores
    if settings.mode == "pinned":
        return bundle.predict(z, rule, np.tile(scores.mean(0), (len(z), 1)) if len(scores) else None), scores
    sums = np.cumsum(np.vstack([np.zeros(alone.scores.shape[1]), scores, alone.scores]), axis=0)
    ends = len(scores) + 1 + np.arange(len(z))
    starts = np.maximum(0, ends - SCOPE)
    means = ((sums[ends] - sums[starts]) / (ends - starts)[:, None]).astype(np.float32)
    return bundle.predict(z, rule, means), keep_last(SCOPE, scores, alone.scores)
