"""A user's own classifier works only with its own class order and preprocessing. This looks for mistakes in them."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from ...models.arrays import Array, one_hot
from ...models.encoders.encoder import Encoder
from ...models.encoders.runtime import TorchRuntime
from ...models.errors import AcclimateError
from ..data.dataset import Dataset
from ..data.features import features_of
from ..evaluation.scores import figures
from ..progress import say
from .probe import Linear

SAMPLE = 128  # validation images
CLEARLY_BETTER = 0.05
_IMAGENET: dict[str, object] = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
_COMMON: dict[str, dict[str, object]] = {
    "--mean 0.485,0.456,0.406 --std 0.229,0.224,0.225": _IMAGENET,
    "--mean 0.5 --std 0.5": {"mean": (0.5,) * 3, "std": (0.5,) * 3},
    "--mean 0 --std 1": {"mean": (0.0,) * 3, "std": (1.0,) * 3},
    "--resize crop": {"resize": "crop"},
    "--resize stretch": {"resize": "stretch"},
}


def check_classes(head: Linear, classes: list[str]) -> None:
    if head.bias.shape[1] != len(classes):
        raise AcclimateError(
            f"The head has {head.bias.shape[1]} classes, and the data has {len(classes)}. Give images of each of "
            "its classes, since streams adapt from them, or pass --freeze-encoder in place of --keep-head."
        )


def warn_of_mistakes(encoder: Encoder, head: Linear, z: Array, validation: Dataset) -> None:
    """From the validation images and their features. It changes nothing."""
    only, classes = Linear(head.weight[0], head.bias[0]), validation.classes
    accuracy = figures(only(z), validation.labels).balanced_accuracy
    advice = []

    truths = one_hot(validation.labels, len(classes))
    confusion = one_hot(only(z).argmax(1), len(classes)).T @ truths / truths.sum(0).clip(1)
    order = linear_sum_assignment(confusion + 1e-6 * np.eye(len(classes)), maximize=True)[1]
    reordered = figures(only(z)[:, np.argsort(order)], validation.labels).balanced_accuracy
    if reordered > accuracy + CLEARLY_BETTER:
        advice.append(
            f"The class order may be wrong: --classes {','.join(classes[c] for c in order)} gives {reordered:.0%}."
        )

    rows = np.random.default_rng(0).permutation(len(z))[:SAMPLE]
    before = figures(only(z[rows]), validation.labels[rows]).balanced_accuracy
    for options, changes in _COMMON.items() if before < 1 - CLEARLY_BETTER else ():
        if (preprocessing := encoder.preprocessing.model_copy(update=changes)) != encoder.preprocessing:
            other = TorchRuntime(Encoder(encoder.backbone, preprocessing).to(encoder.device))
            z_other = features_of(validation.images[rows], preprocessing, other)
            if (found := figures(only(z_other), validation.labels[rows]).balanced_accuracy) > before + CLEARLY_BETTER:
                advice.append(f"The normalisation or resize mode may be wrong: {options} gives {found:.0%}.")

    if advice or accuracy < (1 + 1 / len(classes)) / 2:
        general = "Check the class order (--classes), normalisation (--mean, --std), --resize and --image-size."
        say(
            f"Warning: the kept head's balanced accuracy on validation is {accuracy:.0%}. {' '.join(advice) or general}"
        )
