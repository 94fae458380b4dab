"""CSV files as people and spreadsheets save them."""

import csv
import io
import re
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path

from ...models.errors import AcclimateError
from ..progress import say

# What a manifest's columns may be called, the preferred first.
HEADINGS = {
    "path": ["path", "filepath", "file_path", "image_path", "file", "filename", "file_name", "image"],
    "label": ["label", "class", "species"],
    "domain": ["domain", "site", "camera", "hospital"],
    "group": [
        "group",
        "groups",
        "group_id",
        "patient",
        "patient_id",
        "slide",
        "slide_id",
        "burst",
        "sequence",
        "seq_id",
    ],
    "split": ["split"],
}
_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 20  # rows, since a title or notes may stand above it


def read_table(
    path: Path, columns: Mapping[str, Sequence[str]], required: Sequence[Sequence[str]], tell: bool = False
) -> list[tuple[int, dict[str, str]]]:
    """The rows that are not empty, each with its line number and its cells that are not empty.

    `columns` gives the headings that each wanted column may have, the preferred first.
    The header is the first row with a column from each of the `required` lists. It can `tell` how it read that.
    """
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise AcclimateError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from None
    for delimiter in _DELIMITERS:
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            for _, header in zip(range(_HEADER_WITHIN), reader, strict=False):
                places = _places(header, columns)
                if all(places.keys() & set(choices) for choices in required):
                    break
            else:
                continue
        except csv.Error:
            continue  # the quotes of another delimiter's file
        try:
            rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
        except csv.Error as error:
            raise AcclimateError(f"{path}, line {reader.line_num}: {error}. Check its quotation marks.") from None
        if tell:
            uses = {place: f"as the {name}" for name, place in places.items()}
            say("Columns: " + ", ".join(f"{cell!r} {uses.get(i, 'unused')}" for i, cell in enumerate(header) if cell))
        return _picked(path, header, places, rows)
    start = text.strip().partition("\n")[0][:80]
    wanted = " and ".join(" or ".join(choices) for choices in required)
    raise AcclimateError(
        f"{path} has no header row that names the columns {wanted}. It starts {start!r}. "
        "Add such a row, or rename the columns."
    )


def folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split()).removesuffix(".")


def _heading(cell: str) -> str:
    return re.sub(r"[\W_]+", "_", cell.casefold()).strip("_")


def _places(header: list[str], columns: Mapping[str, Sequence[str]]) -> dict[str, int]:
    headings = [_heading(cell) for cell in header]
    found = {name: [headings.index(one) for one in allowed if one in headings] for name, allowed in columns.items()}
    return {name: places[0] for name, places in found.items() if places}


def _picked(
    path: Path, header: list[str], places: dict[str, int], rows: list[tuple[int, list[str]]]
) -> list[tuple[int, dict[str, str]]]:
    headings = [_heading(cell) for cell in header]
    for place in places.values():
        if headings.count(headings[place]) > 1:
            raise AcclimateError(f"{path} has two columns called {header[place].strip()!r}. Remove one.")
    picked = []
    for line, row in rows:
        if any(row[len(header) :]):
            raise AcclimateError(f"{path}, line {line}: it has more cells than the header. Quote any with a comma.")
        if any("\0" in cell for cell in row):
            raise AcclimateError(f"{path}, line {line}: it holds a NUL character. Save the file as 'CSV UTF-8'.")
        cells = {name: row[place] for name, place in places.items() if place < len(row) and row[place]}
        if cells and [_heading(cell) for cell in row] != headings:
            picked.append((line, cells))
    return picked
