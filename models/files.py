"""Finding the images in a folder."""

import unicodedata
from pathlib import Path

from .errors import AcclimateError

_SUFFIXES = {
    ".avif", ".bmp", ".gif", ".heic", ".heif", ".jfif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp",
}  # fmt: skip


def portable(path: str) -> str:
    """One spelling of a relative path, whichever system wrote it."""
    return unicodedata.normalize("NFC", path).replace("\\", "/").removeprefix("./")


def _entries(folder: Path) -> list[Path]:
    """What a folder holds, in sorted order, less the litter of operating systems."""
    if not folder.is_dir():
        raise AcclimateError(f"There is no folder {folder}. Check the path.")
    return sorted(path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX")))


def subfolders(folder: Path) -> list[Path]:
    return [path for path in _entries(folder) if path.is_dir()]


def images_in(folder: Path) -> list[Path]:
    return [path for path in _entries(folder) if path.suffix.lower() in _SUFFIXES and not path.is_dir()]


def images_under(folder: Path) -> list[Path]:
    """The images at any depth, in sorted order."""
    return sorted(images_in(folder) + [path for sub in subfolders(folder) for path in images_under(sub)])
