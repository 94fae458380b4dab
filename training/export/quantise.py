"""The INT8 encoder."""

import copy
import logging
import tempfile
from pathlib import Path

import numpy as np
import onnx
import torch
from onnxruntime.quantization import QuantFormat, QuantType, quantize_static
from torch import Tensor, nn

from ...models.arrays import Array
from ...models.encoders.encoder import Encoder
from .graph import export_graph

# Weights get 7 bits (`reduce_range`): with 8, a processor without VNNI overflows.
LEVELS = 64
# Wider convolutions average their rounding errors away, and would take long to correct.
MAX_FAN_IN = 1152


def suits_int8(encoder: Encoder) -> bool:
    """Batch norm folds into the convolutions, so such a network stays in integers from end to end."""
    return any(isinstance(module, nn.BatchNorm2d) for module in encoder.modules())


def quantised_graph(encoder: Encoder, pixels: Array) -> bytes:
    """QDQ with per-channel weights, calibrated on some source images. The encoder must be on the CPU."""
    graph = export_graph(_with_rounded_weights(encoder, pixels), pixels[:2])
    logging.disable(logging.WARNING)  # the quantiser advises through the root logger
    try:
        with tempfile.TemporaryDirectory() as scratch:
            out = Path(scratch, "int8.onnx")
            quantize_static(
                onnx.load_from_string(graph),
                out,
                _Calibration(pixels),
                quant_format=QuantFormat.QDQ,
                op_types_to_quantize=["Conv", "Add", "MaxPool", "Relu"],
                per_channel=True,
                reduce_range=True,
                activation_type=QuantType.QUInt8,
            )
            return out.read_bytes()
    finally:
        logging.disable(logging.NOTSET)


def rescaled(graph: bytes, z: Array, z_exact: Array) -> bytes:
    """Rounding makes each feature a little too large or too small on average, which would look like a shift."""
    found, wanted = (np.abs(features).mean(0) + 1e-6 for features in (z, z_exact))
    model = onnx.load_from_string(graph)
    [output] = model.graph.output
    [last] = (node for node in model.graph.node if output.name in node.output)
    last.output[0] = "unscaled_features"
    model.graph.initializer.append(onnx.numpy_helper.from_array((wanted / found).clip(0.5, 2), "feature_scales"))
    model.graph.node.append(onnx.helper.make_node("Mul", ["unscaled_features", "feature_scales"], [output.name]))
    return model.SerializeToString()


class _Calibration:
    def __init__(self, pixels: Array) -> None:
        self._batches = ({"pixels": pixels[start : start + 8]} for start in range(0, len(pixels), 8))

    def get_next(self) -> dict[str, Array] | None:
        return next(self._batches, None)


@torch.no_grad()
def _with_rounded_weights(encoder: Encoder, pixels: Array) -> Encoder:
    """A copy whose narrow convolutions lie on the quantiser's grid already, so that it keeps them."""

    def round_before_running(conv: nn.Conv2d, inputs: tuple[Tensor]) -> None:
        # About 20,000 patches are plenty.
        stride = max(1, round((inputs[0][:, 0].numel() / 20_000) ** 0.5))
        patches = nn.functional.unfold(inputs[0], conv.kernel_size, conv.dilation, 1, stride).mT.flatten(0, 1)
        conv.weight.copy_(round_with_feedback(conv.weight.flatten(1), patches).view_as(conv.weight))

    rounded = copy.deepcopy(encoder)
    convs = [module for module in rounded.modules() if isinstance(module, nn.Conv2d)]
    narrow = [conv for conv in convs if conv.groups == 1 and conv.weight[0].numel() <= MAX_FAN_IN]
    hooks = [conv.register_forward_pre_hook(round_before_running) for conv in narrow]
    rounded(torch.tensor(pixels))
    for hook in hooks:
        hook.remove()
    return rounded


def round_with_feedback(weight: Tensor, inputs: Tensor) -> Tensor:
    """Rounds weights [outputs, F] a column at a time, given typical inputs [N, F].

    Neighbouring pixels are alike, so the columns still to come can make up for each one's error.
    This is the rule of GPTQ (Frantar et al., 2023).
    """
    moments = (inputs.T @ inputs).double()
    moments += (0.01 * moments.diag().mean() + 1e-9) * torch.eye(len(moments))
    spread = torch.linalg.cholesky(torch.linalg.inv(moments), upper=True).float()
    largest = weight.abs().amax(1, keepdim=True)
    step = (largest / LEVELS).clamp_min(1e-30)
    columns = (weight / step).T.clone()
    # A row's largest weight sets its grid, so that one stays where it is.
    pinned, original = (weight.abs() == largest).T, columns.clone()
    for i, column in enumerate(columns):
        on_grid = torch.where(pinned[i], original[i], column.round().clamp(-LEVELS, LEVELS))
        columns[i + 1 :] -= spread[i, i + 1 :, None] * ((column - on_grid) / spread[i, i])
        columns[i] = on_grid
    return columns.T * step
