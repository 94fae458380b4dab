"""Runs a frozen encoder: on ONNX Runtime for the CPU, on torch for CUDA."""

import ctypes
import os
import sys
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Literal, Protocol

import numpy as np
import onnxruntime

from ..arrays import Array
from ..errors import FULL, AcclimateError, needs, unknown

if TYPE_CHECKING:
    from .encoder import Encoder

BATCH = 32
"""The most images that one run of the encoder takes."""
_LARGEST = float(np.finfo(np.float16).max)

Precision = Literal["auto", "fp32", "fp16", "int8"]
Speedup = Literal["channels-last", "pinned", "graphs", "jpeg"]


class Runtime(Protocol):
    engine: str
    device: str
    precision: str
    lanes: int
    """How many runs at once keep the device full."""
    batch: int
    """The images in each of those, past which a run gains nothing."""

    def __call__(self, pixels: Array, spread: bool = True) -> Array:
        """uint8 [N, height, width, 3] to float32 [N, D]: `spread` over the whole device, or in one lane."""


class OnnxRuntime:
    engine = "onnxruntime"
    device = "cpu"
    batch = 8

    def __init__(self, graph: bytes, precision: str = "fp32", threads: int | None = None) -> None:
        self.precision = precision
        self.lanes = threads or cores()
        # A session's threads are fixed, so each way of running has its own, from when it is first used.
        self._session = cache(partial(_session, graph))

    def __call__(self, pixels: Array, spread: bool = True) -> Array:
        session = self._session(self.lanes if spread else 1)
        name, size = (given := session.get_inputs()[0]).name, given.shape[0]
        if not isinstance(size, int):
            return session.run(None, {name: pixels})[0]
        # An imported graph may take batches of one size only.
        full = np.resize(pixels, (-(-len(pixels) // size), size, *pixels.shape[1:]))
        return np.concatenate([session.run(None, {name: batch})[0] for batch in full])[: len(pixels)]


def _session(graph: bytes, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # A spinning thread would take a core from the decoders between batches.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


class TorchRuntime:
    """Runs an encoder as it is, even while it is being trained."""

    engine = "torch"
    precision = "fp32"
    lanes = 1
    batch = BATCH

    def __init__(self, encoder: "Encoder") -> None:
        self._encoder = encoder
        self.device = encoder.device.type

    def __call__(self, pixels: Array, spread: bool = True) -> Array:
        import torch

        with torch.inference_mode():
            return self._encoder(torch.tensor(pixels, device=self._encoder.device)).float().cpu().numpy()


def rounded(features: Array) -> Array:
    """Features as they are stored: finite fp16. Everything uses these, so that a replay is exact."""
    return np.where(np.isnan(features), 0, features).clip(-_LARGEST, _LARGEST).astype(np.float16)


def cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def choose_device(wanted: str) -> Literal["cpu", "cuda"]:
    if wanted not in ("auto", "cpu", "cuda"):
        raise unknown("device", wanted, ["auto", "cpu", "cuda"])
    if wanted != "cpu" and _has_cuda():
        return "cuda"
    if wanted == "cuda":
        with needs("CUDA", FULL):
            import_module("torch")
        raise AcclimateError("No CUDA device is available. Use the device 'cpu' or 'auto'.")
    return "cpu"


def _has_cuda() -> bool:
    # Importing torch takes seconds, which a machine with no driver need not spend.
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return bool(find_spec("torch")) and import_module("torch").cuda.is_available()
