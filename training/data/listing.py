"""Lists the images of a folder, a CSV manifest or a built-in set."""

import os
import unicodedata
from collections import Counter
from pathlib import Path

from ...models.errors import AcclimateError, unknown
from ...models.images.files import files_under, images_in, images_under, is_image, portable, subfolders
from ..progress import say
from .dataset import Entry, Split, one_spelling
from .mnist import BUILT_IN, COLOUR_AGREEMENT, mnist_entries
from .tables import HEADINGS, folded, read_table

_SPLITS: dict[str, Split] = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["validation", "valid", "val", "dev"], "validation"),
    **dict.fromkeys(["test", "testing"], "test"),
}
_ONLY_DOMAIN = "all"


def list_images(data: Path, mnist: Path | None = None, colour_agreement: float = COLOUR_AGREEMENT) -> list[Entry]:
    """In the data's own order. The last two matter only to a built-in set."""
    if is_built_in(data):
        return mnist_entries(str(data), mnist, colour_agreement)
    if not data.exists():
        raise AcclimateError(
            f"There is no folder {data}, nor such a file. The built-in sets are {', '.join(BUILT_IN)}."
        )
    entries = _from_folder(data, _name_of(data.resolve())) if data.is_dir() else _from_manifest(data)
    domains = one_spelling("domain", (entry.domain for entry in entries))
    return [entry._replace(domain=domains[entry.domain]) for entry in entries]


def is_built_in(data: Path) -> bool:
    return str(data) in BUILT_IN and not data.exists()


def _from_folder(root: Path, only_domain: str) -> list[Entry]:
    tops = subfolders(root)
    if len(tops) > 1 and all(folded(top.name) in _SPLITS for top in tops):
        say(f"Reading the folders {', '.join(top.name for top in tops)} as the split")
        return [
            entry._replace(split=_SPLITS[folded(top.name)]) for top in tops for entry in _from_folder(top, only_domain)
        ]
    one_domain = _holds_classes(root)
    entries, others = [], Counter[str]()
    for domain in [root] if one_domain else subfolders(root):
        if strays := images_in(domain):
            raise AcclimateError(
                f"{strays[0]} is in no class's folder. Lay the images out as domain/class/image"
                + ("." if one_domain else f". If {root} is one domain, put it in a folder and name that.")
            )
        name = only_domain if one_domain else _name_of(domain)
        for folder in subfolders(domain):
            files, label = files_under(folder), _name_of(folder)
            entries += [Entry(str(file), label, name) for file in files if is_image(file)]
            others.update(file.suffix.lower() or "no suffix" for file in files if not is_image(file))
    if others:
        say(f"Passing over files that are not images: {', '.join(f'{n} {suffix}' for suffix, n in others.items())}")
    if not entries:
        raise AcclimateError(f"There are no images in {root}. Lay them out as domain/class/image.")
    if (labels := {folded(entry.label) for entry in entries}) <= _SPLITS.keys():
        raise AcclimateError(
            f"The classes in {root} would be {', '.join(sorted(labels))}. Lay the images out as domain/class/image, "
            "or list them in a CSV file with a split column."
        )
    return entries


def _holds_classes(root: Path) -> bool:
    """Whether it is one domain's `class/image` folder, where most of each class's images lie at the top."""
    counts = [(len(images_in(top)), len(images_under(top))) for top in subfolders(root)]
    return all(near or not total for near, total in counts) and sum(2 * near - total for near, total in counts) >= 0


def _name_of(folder: Path) -> str:
    return unicodedata.normalize("NFC", folder.name.encode(errors="backslashreplace").decode())


def _from_manifest(file: Path) -> list[Entry]:
    rows = read_table(file, HEADINGS, required=[["path"], ["label"]], tell=True)
    if not rows:
        raise AcclimateError(f"{file} lists no images. Add a row for each.")
    needed = ["path", "label", "domain"] if any("domain" in row for _, row in rows) else ["path", "label"]
    if "domain" not in needed:
        say(f"{file} names no domain, so all its images are of one")
    found: dict[str, tuple[int, Entry]] = {}
    for line, row in rows:
        if blank := [column for column in needed if column not in row]:
            raise AcclimateError(f"{file}, line {line}: it has no {blank[0]}. Fill that in, or remove the row.")
        if "split" in row and folded(row["split"]) not in _SPLITS:
            raise AcclimateError(
                f"{file}, line {line}: {unknown('split', row['split'], ['train', 'validation', 'test'])}"
            )
        path = _located(file.parent, row["path"])
        label, domain = (unicodedata.normalize("NFC", name) for name in (row["label"], row.get("domain", _ONLY_DOMAIN)))
        entry = Entry(
            path, label, domain, folded(row.get("group", "")) or None, _SPLITS.get(folded(row.get("split", "")))
        )
        first_line, first = found.setdefault(path, (line, entry))
        if (folded(first.label), folded(first.domain), *first[3:]) != (folded(label), folded(domain), *entry[3:]):
            raise AcclimateError(f"{file}, lines {first_line} and {line}: they differ about one image. Keep one.")
    return [entry for _, entry in found.values()]


def _located(folder: Path, path: str) -> str:
    """A missing file keeps its path, and is listed later with the unreadable ones."""
    spellings = (path, portable(path), unicodedata.normalize("NFD", portable(path)))
    return str(next((folder / one for one in spellings if os.path.lexists(folder / one)), folder / path))
