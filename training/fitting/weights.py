"""A user's own weights file."""

import argparse
import re
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from ...models.encoders.backbones import timm_backbone
from ...models.errors import AcclimateError
from .probe import Linear

State = dict[str, Tensor]

# torchvision and timm name these networks' weights alike.
_RESNETS = (
    "resnet18", "resnet34", "resnet50", "resnet101", "resnet152",
    "resnext50_32x4d", "resnext101_32x8d", "wide_resnet50_2", "wide_resnet101_2",
)  # fmt: skip
_WRAPPERS = re.compile(r"^((module|_orig_mod|model|net|backbone|encoder)\.)+")
_LOSSES = re.compile(r"^(criterion|loss\w*)\.")  # a wrapper saves their class weights too
_CLASSIFIER = re.compile(r"^(fc|head|head_dist|classifier|classif|last_linear)\.")


def read_state(file: Path) -> State:
    """safetensors, or a torch file that holds only tensors: a pickle's code is never run."""
    if not file.is_file():
        raise AcclimateError(f"There is no file {file}. Check the path of --weights.")
    try:
        if file.suffix.lower() == ".safetensors":
            content: Any = safetensors.torch.load_file(file)
        else:
            with torch.serialization.safe_globals([argparse.Namespace]):  # timm's own script saves one
                content = torch.load(file, map_location="cpu", weights_only=True)
        for key in ("state_dict", "model_state_dict", "model", "net"):  # as training scripts save it
            content = content.get(key, content)
        return {_WRAPPERS.sub("", name): tensor.detach() for name, tensor in content.items() if not _LOSSES.match(name)}
    except Exception as error:  # the readers raise nearly anything on another kind of file
        held = f": it holds a pickled {found[1]}" if (found := re.search(r"GLOBAL ([\w.]+)", str(error))) else ""
        raise AcclimateError(
            f"{file} is not a state dictionary in a .safetensors or weights-only torch file{held}. "
            "Save one with torch.save(model.state_dict(), FILE)."
        ) from None


def resnet_of(state: State, file: Path) -> str:
    with torch.device("meta"):
        candidates = {name: timm_backbone(name, (224, 224)) for name in _RESNETS}
    for name, backbone in candidates.items():
        if not _misfit(backbone, state):
            return name
    nearest = min(candidates, key=lambda name: len(candidates[name].state_dict().keys() ^ state.keys()))
    raise AcclimateError(
        f"{file} is not a standard ResNet: beside {nearest}, {_misfit(candidates[nearest], state)}. "
        "Name its timm model with --backbone."
    )


def load_into(backbone: nn.Module, state: State, file: Path) -> State:
    """Returns the weights that are left over, which are the classifier's."""
    if misfit := _misfit(backbone, state):
        raise AcclimateError(f"{file} does not fit the backbone: {misfit}. Check --backbone and --image-size.")
    if not all(tensor.isfinite().all() for tensor in state.values()):
        raise AcclimateError(f"{file} holds weights that are not finite. Use an earlier checkpoint.")
    return {name: state[name] for name in backbone.load_state_dict(state, strict=False).unexpected_keys}


def head_of(classifier: State, width: int) -> Linear:
    """[1, C, D]."""
    weights = [tensor.flatten(1) for tensor in classifier.values() if tensor.ndim > 1]
    biases = [tensor for tensor in classifier.values() if tensor.ndim == 1]
    if len(weights) != 1 or len(biases) > 1 or weights[0].shape[1] != width:
        raise AcclimateError(
            f"--keep-head needs one linear layer after the backbone, "
            f"and the weights have {list(classifier) or 'none'}. Pass --freeze-encoder instead, to fit a new head."
        )
    weight = weights[0].float()
    bias = biases[0].float() if biases else torch.zeros(len(weight))
    if len(weight) == 1:  # one logit, for the second of two classes
        weight, bias = torch.cat([0 * weight, weight]), torch.cat([0 * bias, bias])
    return Linear(weight[None].numpy(), bias[None].numpy())


def _misfit(backbone: nn.Module, state: State) -> str | None:
    wanted = backbone.state_dict()
    for name, tensor in wanted.items():
        if name not in state and not name.endswith("num_batches_tracked"):
            return f"it lacks {name}"
        if name in state and state[name].shape != tensor.shape:
            return f"its {name} is {list(state[name].shape)}, not {list(tensor.shape)}"
    return next((f"it also has {name}" for name in state if name not in wanted and not _CLASSIFIER.match(name)), None)
