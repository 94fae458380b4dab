"""Finding the images in a folder."""

import unicodedata
from pathlib import Path

from ..errors import AcclimateError

_SUFFIXES = {
    ".avif", ".bmp", ".gif", ".heic", ".heif", ".jfif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp",
}  # fmt: skip
_LITTER = ("__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin", "system volume information")


def portable(path: str) -> str:
    """One spelling of a relative path, whichever system wrote it."""
    return unicodedata.normalize("NFC", path).replace("\\", "/").removeprefix("./")


def _entries(folder: Path) -> list[Path]:
    """What a folder holds, in sorted order, less the litter of operating systems."""
    if not folder.is_dir():
        raise AcclimateError(f"There is no folder {folder}. Check the path.")
    return sorted(path for path in folder.iterdir() if path.name[0] != "." and path.name.lower() not in _LITTER)


def subfolders(folder: Path) -> list[Path]:
    return [path for path in _entries(folder) if path.is_dir()]


def is_image(file: Path) -> bool:
    return file.suffix.lower() in _SUFFIXES


def images_in(folder: Path) -> list[Path]:
    return [path for path in _entries(folder) if is_image(path) and not path.is_dir()]


def files_under(folder: Path) -> list[Path]:
    """At any depth, in sorted order."""
    return [file for path in _entries(folder) for file in (files_under(path) if path.is_dir() else [path])]


def images_under(folder: Path) -> list[Path]:
    return [file for file in files_under(folder) if is_image(file)]
