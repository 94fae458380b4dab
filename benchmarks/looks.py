"""Domains that are made by changing how MNIST's or Fashion-MNIST's images look."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter

from acclimate.models.arrays import Array
from acclimate.training.data.mnist import read_mnist, rotated

Looks = dict[str, Callable[[Array], Array]]

IMAGES_EACH = 2500
SOURCES = 3  # the first looks of a set; the rest are held out


def photographed(pixels: Array, gain: float = 1, haze: float = 0, blur: float = 0, noise: float = 0) -> Array:
    blurred = np.asarray(Image.fromarray(pixels).filter(ImageFilter.GaussianBlur(blur)), float)
    grain = np.random.default_rng(pixels.ravel()).normal(0, noise, pixels.shape)
    return (gain * blurred + haze + grain).clip(0, 255).astype(np.uint8)


DIGITS: Looks = {f"{angle:02}": partial(rotated, angle=angle) for angle in (15, 30, 45, 0, 5, 55, 60, 75)}
FASHION: Looks = {
    "plain": photographed,
    "soft": partial(photographed, gain=0.85, blur=0.4),
    "grainy": partial(photographed, haze=10, noise=6),
    "dim": partial(photographed, gain=0.5, haze=30),
    "blurred": partial(photographed, blur=1),
    "noisy": partial(photographed, noise=25),
    "all-three": partial(photographed, gain=0.7, haze=20, blur=0.7, noise=12),
}


def write_domains(files: Path, looks: Looks, folder: Path) -> list[str]:
    """Gives each look its own images, and returns the names of those to hold out."""
    pixels, labels = read_mnist(files)
    for i, name in enumerate(np.repeat(list(looks), IMAGES_EACH)):
        (place := folder / name / str(labels[i])).mkdir(parents=True, exist_ok=True)
        Image.fromarray(looks[name](pixels[i])).save(place / f"{i}.png")
    return list(looks)[SOURCES:]
