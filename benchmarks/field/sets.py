"""Where each field set's images lie in its public repositories, and which domain and class each has."""

import csv
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from PIL import Image

Checkout = Callable[[str], Path]  # from a GitHub repository's name to its files
Box = tuple[float, float, float, float]  # left, top, right, bottom


class Sample(NamedTuple):
    domain: str
    label: str
    file: Path
    box: Box | None = None


def blood_cells(checkout: Checkout) -> Iterator[Sample]:
    kinds = ["neutrophil", "lymphocyte", "monocyte", "eosinophil"]  # the fifth, basophil, is too rare
    zheng = checkout("zxaoyou/segmentation_WBC")
    for number, lab in enumerate(["jiangxi", "cellavision"], 1):
        for row in _rows(zheng / f"Class Labels of Dataset {number}.csv"):
            image, kind = map(int, row.values())
            if kind <= len(kinds):
                yield Sample(lab, kinds[kind - 1], zheng / f"Dataset {number}" / f"{image:03}.bmp")

    bccd = checkout("Shenggan/BCCD_Dataset") / "BCCD"
    for row in _rows(checkout("dhruvp/wbc-classification") / "labels.csv"):
        name, kind = f"BloodImage_{int(row['Image']):05}", row["Category"].strip().lower()
        if kind in kinds and (notes := bccd / "Annotations" / f"{name}.xml").exists():
            cells = ElementTree.parse(notes).findall("object[name='WBC']/bndbox")
            if len(cells) == 1:  # otherwise the label could be any one's
                yield Sample("bccd", kind, bccd / "JPEGImages" / f"{name}.jpg", _square_around(cells[0]))


def _square_around(cell: ElementTree.Element, width: int = 640, height: int = 480) -> Box:
    """The other labs show one cell in a square, with a margin."""
    left, top, right, bottom = (int(cell.findtext(edge, "")) for edge in ("xmin", "ymin", "xmax", "ymax"))
    side = min(1.3 * max(right - left, bottom - top), height)
    x, y = (min(max((a + b - side) / 2, 0), end - side) for a, b, end in ((left, right, width), (top, bottom, height)))
    return x, y, x + side, y + side


def elpv(checkout: Checkout) -> Iterator[Sample]:
    folder = checkout("zae-bayern/elpv-dataset") / "src/elpv_dataset/data"
    sure = {0.0: "functional", 1.0: "defective"}  # the grades between are the rater's doubts
    for file, grade, material in map(str.split, (folder / "labels.csv").read_text().splitlines()):
        if float(grade) in sure:
            yield Sample(material, sure[float(grade)], folder / file)


def waste(checkout: Checkout) -> Iterator[Sample]:
    """TrashNet's files are named as `glass12.jpg`, and those from the web as `glass (12).jpg`."""
    stems = {"metal": "metal|alum", "glass": "glass", "plastic": "plastic|plast", "paper": "paper|cardboard"}
    for file in checkout("cardstdani/WasteClassificationNeuralNetwork").glob("WasteImagesDataset/*/*"):
        for material, stem in stems.items():
            if named := re.fullmatch(rf"(?:{stem})(?:(\d+)| \(\d+\))\.jpg", file.name.lower()):
                yield Sample("trashnet" if named[1] else "web", material, file)


def rsscn7_scale(checkout: Checkout) -> Iterator[Sample]:
    """Each class has 400 images, a hundred at each ground resolution."""
    for file in checkout("palewithout/RSSCN7").glob("*/*.jpg"):
        yield Sample(f"scale{(int(file.stem[1:]) + 99) // 100}", file.parent.name[1:].lower(), file)


class Sign(NamedTuple):
    name: str
    german_folder: str
    belgian_number: int
    italian_numbers: range | list[int]


SIGNS = [
    Sign("ahead_only", "vorgeschrieben_geradeaus", 34, [18]),
    Sign("children", "achtung_kinder", 7, [5]),
    Sign("curve_left", "scharfe_kurve_links", 3, [14]),
    Sign("curve_right", "scharfe_kurve_rechts", 4, [13]),
    Sign("danger", "gefahrenstelle", 13, [0]),
    Sign("no_entry", "verbot_der_einfahrt", 22, [69]),
    Sign("no_overtaking", "ueberholverbot", 31, [26]),
    Sign("no_vehicles", "durchfahrt_verboten", 28, [29]),
    Sign("priority_junction", "einmalige_vorfahrt", 17, [37]),
    Sign("priority_road", "vorfahrsstrasse", 61, [22]),
    Sign("roadworks", "baustelle", 10, [39]),
    Sign("roundabout", "kreisverkehr", 37, [63]),
    Sign("slippery", "rutschgefahr", 2, [72]),
    Sign("speed_limit", "*_kmh", 32, range(40, 51)),
    Sign("stop", "stopp", 21, [34]),
    Sign("uneven_road", "unebene_fahrbahn", 0, [71]),
    Sign("yield", "vorfahrt_gewaehren", 19, [15]),
]


def traffic_signs(checkout: Checkout) -> Iterator[Sample]:
    germany = checkout("Zascosium/XAI") / "GTSRB/Final_Test/Images"
    belgium = checkout("ChrisKalahiki/CNN-for-BelgiumTS-and-MNIST") / "Data/BelgiumTS"
    for sign in SIGNS:
        yield from (Sample("germany", sign.name, file) for file in germany.glob(f"{sign.german_folder}/*.ppm"))
        yield from (Sample("belgium", sign.name, file) for file in belgium.glob(f"*/{sign.belgian_number:05}/*.ppm"))
    for scene in checkout("marcomoauro/traffic-sign-dataset").glob("data/*.jpg"):
        if scene.with_suffix(".txt").exists():
            yield from _italian_signs(scene)


def _italian_signs(scene: Path) -> Iterator[Sample]:
    """A street scene's signs, from its YOLO boxes, with a margin like the other countries'."""
    with Image.open(scene) as image:
        width, height = image.size
    for number, *place in filter(None, map(str.split, scene.with_suffix(".txt").read_text().splitlines())):
        x, y, across, down = (float(share) * side for share, side in zip(place, (width, height) * 2, strict=True))
        dx, dy = 0.6 * across, 0.6 * down
        box = max(x - dx, 0), max(y - dy, 0), min(x + dx, width), min(y + dy, height)
        if min(across, down) >= 15:  # pixels: a smaller sign cannot be read
            yield from (Sample("italy", s.name, scene, box) for s in SIGNS if int(number) in s.italian_numbers)


def _rows(file: Path) -> list[dict[str, str]]:
    return list(csv.DictReader(file.read_text(encoding="utf-8-sig").splitlines()))


SETS = {build.__name__: build for build in (blood_cells, elpv, waste, rsscn7_scale, traffic_signs)}
