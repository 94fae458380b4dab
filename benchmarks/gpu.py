"""Checks each CUDA speed-up against the CPU, and measures it against eager fp32 torch. It needs no network or data.

python -m benchmarks.gpu [--device cpu]

On a CPU it only rehearses: it leaves out what needs CUDA, and its figures mean nothing.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import get_args

import numpy as np
import timm
import torch
from PIL import Image
from safetensors.torch import save_file

import acclimate
from acclimate.cli.launch import running_server
from acclimate.models.arrays import Array
from acclimate.models.classifier.bundle import Bundle
from acclimate.models.encoders.cuda import CudaRuntime
from acclimate.models.encoders.runtime import BATCH, Speedup, choose_device
from acclimate.models.images.device_jpeg import DeviceDecoder
from acclimate.models.images.files import images_under

from .serving.load import Endpoint, Load, over_websockets
from .tables import print_table

TARGET = 2
TOLERANCE = 0.25  # of the distance from an image's features to the nearest other image's
ALL = get_args(Speedup)
SETUPS = [("fp32", ()), ("fp32", ALL), *(("fp16", ALL[:count]) for count in range(len(ALL) + 1))]
_NEED_CUDA = {"pinned", "graphs"}


def made_up(folder: Path, size: int) -> tuple[Path, list[bytes]]:
    """A ResNet-18 bundle and its JPEGs. The weights are random, which does not change the speed."""
    random = np.random.default_rng(0)
    for i in range(2 * BATCH):
        (place := folder / "images" / f"site-{i % 2}" / f"colour-{i % 3}").mkdir(parents=True, exist_ok=True)
        blobs = random.integers(0, 160, (12, 16, 3)) + 95 * (np.arange(3) == i % 3)
        Image.fromarray(blobs.astype(np.uint8)).resize((400, 300), Image.Resampling.BICUBIC).save(place / f"{i}.jpg")
    torch.manual_seed(0)
    save_file(timm.create_model("resnet18", zero_init_last=False).state_dict(), weights := folder / "start.safetensors")
    options = {"backbone": "resnet18", "weights": weights, "freeze_encoder": True, "image_size": size, "device": "cpu"}
    acclimate.train(folder / "images", folder / "bundle", **options)
    return folder / "bundle", [file.read_bytes() for file in images_under(folder / "images")]


def eager(bundle: Bundle, device: str) -> Callable[[Array], Array]:
    """In true fp32: placing an encoder on a GPU turns TF32 off."""
    backbone, pixels = bundle.encoder(device).backbone, bundle.manifest.preprocessing
    backbone.to(memory_format=torch.contiguous_format)
    mean, std = (255 * torch.tensor(colour, device=device).view(3, 1, 1) for colour in (pixels.mean, pixels.std))

    @torch.inference_mode()
    def encode(batch: Array) -> Array:
        return (
            backbone((torch.from_numpy(batch).to(device).permute(0, 3, 1, 2).contiguous() - mean) / std).cpu().numpy()
        )

    return encode


def rate(run: Callable[[], Array], seconds: float) -> float:
    run()  # warms it up
    images, start = 0, time.perf_counter()
    while (taken := time.perf_counter() - start) < seconds:
        images += len(run())
    return images / taken


def encoded(decode: Callable[[bytes], Array], runtime: CudaRuntime, jpeg: bytes) -> Array:
    return runtime(decode(jpeg)[None])


def error(z: Array, expected: Array) -> float:
    """Random weights give all images nearly the same features, so their length is no yardstick."""
    to_nearest = np.sort(np.linalg.norm(expected[:, None] - expected, axis=2))[:, 1]
    return float((np.linalg.norm(z - expected, axis=1) / to_nearest).max())


def measure(folder: Path, device: str, size: int = 224, seconds: int = 5) -> list[float]:
    """Prints the tables, and returns how far each setup's features are from the CPU's."""
    path, jpegs = made_up(folder, size)
    bundle, jpegs = Bundle.read(path), jpegs[:BATCH]
    decode = bundle.manifest.preprocessing.pixels
    pixels, plain = np.array([decode(jpeg) for jpeg in jpegs]), eager(bundle, device)
    expected = bundle.runtime("cpu", "fp32")(pixels)
    eager_rates = [rate(partial(plain, pixels[:count]), seconds) for count in (1, BATCH)]
    eager_rates.append(rate(lambda: plain(np.array([decode(jpeg) for jpeg in jpegs])), seconds))

    def served(*options: str) -> float:
        with tempfile.TemporaryDirectory() as scratch, running_server(path, Path(scratch, "db"), *options) as (url, _):
            return over_websockets(Endpoint(url, "/v1/streams/%d/predict"), jpegs, Load(64, 2 * seconds))["rate"]

    rows, errors = [["Eager fp32", "", *(f"{found:,.0f}" for found in eager_rates), ""]], []
    for precision, speedups in SETUPS:
        own = [name for name in speedups if device == "cuda" or name not in _NEED_CUDA]
        runtime = CudaRuntime(bundle.encoder(device), precision, own)
        decoder = DeviceDecoder(bundle.manifest.preprocessing, device) if "jpeg" in own else decode
        with ThreadPoolExecutor(8) as threads:  # one decodes while another encodes, as in a server
            z = np.concatenate(list(threads.map(partial(encoded, decoder, runtime), jpegs)))
        errors.append(max(error(z, expected), error(runtime(pixels), expected)))
        rates = [rate(partial(runtime, pixels[:count]), seconds) for count in (1, BATCH)]
        options = ["--precision", precision, *(f"--cuda-speedup={name}" for name in own)] * (device == "cuda")
        rates.append(served("--device", device, *options))
        ratios = [f"{found:,.0f} ({found / base:.2f})" for found, base in zip(rates, eager_rates, strict=True)]
        rows.append([", ".join([precision, *own]), f"{errors[-1]:.1%}", *ratios])
        rows[-1].append("met" if rates[1] >= TARGET * eager_rates[1] else "missed")
    name = torch.cuda.get_device_name() if device == "cuda" else "A rehearsal on the CPU"
    print_table(
        f"{name}: images a second (and the ratio to eager fp32)",
        [
            "",
            "Off the CPU by",
            "Encoder, 1 image",
            f"Encoder, {BATCH}",
            "From JPEGs: a loop, or 64 clients of a server",
            f"Target: {TARGET} at {BATCH} images",
        ],
        rows,
    )
    return errors


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    device = parser.parse_args().device
    if device == "cuda" and choose_device("auto") != "cuda":
        sys.exit("There is no CUDA device here. --device cpu rehearses the rest.")
    with tempfile.TemporaryDirectory() as scratch:
        if not all(found <= TOLERANCE for found in measure(Path(scratch), device)):
            sys.exit(f"Some features are over {TOLERANCE:.0%} off the CPU's. Do not use those setups.")


if __name__ == "__main__":
    main()
