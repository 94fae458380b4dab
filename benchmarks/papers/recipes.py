"""What longer training, regularisers and the preset `drm-map` give a fine-tuned ResNet-18 on a held-out domain."""

from pathlib import Path
from typing import get_args

from acclimate.training.data.listing import list_images
from acclimate.training.fitting.regularisers import Regulariser

from ..tables import Rows, percent, print_joined, print_table
from .runs import on_sources
from .schedule import Schedule
from .streams import accuracy
from .tasks import Task

PACS_TARGET = "cartoon"
FIELD_TARGETS = {"rsscn7_scale": "scale4", "elpv": "poly"}
RECIPES: dict[str, dict[str, object]] = {
    "The default": {},
    **{f"`{name}`": {"regulariser": name} for name in get_args(Regulariser)},
}
COLUMNS = ["Source validation", "Held out, `frozen`", "Held out, `refit`"]


def _task(work: Path, folder: Path, target: str, schedule: Schedule) -> Task:
    return Task(work / "recipes" / folder.name, list_images(folder), [target], schedule.trials, schedule)


def _figures(task: Task, **options: object) -> list[str]:
    """Of the checkpoint that the sources choose."""
    chosen, (_, measured) = on_sources(task.run(**options)), task.target(*task.targets)
    found = [accuracy(chosen, measured, method=method) for method in ("frozen", "refit")]
    return [percent(share) for share in (chosen.source_merit[0], *found)]


def steps(work: Path, pacs: Path, schedule: Schedule) -> None:
    task = _task(work, pacs, PACS_TARGET, schedule)
    counts = [times * int(str(schedule.trials["steps"])) for times in (1, 4, 16)]
    print_table(f"PACS, {PACS_TARGET}", ["Steps", *COLUMNS], ([f"{n:,}", *_figures(task, steps=n)] for n in counts))


def on_pacs(work: Path, pacs: Path, schedule: Schedule) -> None:
    task, recipes = _task(work, pacs, PACS_TARGET, schedule), RECIPES | {"Preset `drm-map`": {"preset": "drm-map"}}
    rows = ([name, *_figures(task, **options)] for name, options in recipes.items())
    print_table(f"PACS, {PACS_TARGET}", ["Recipe", *COLUMNS], rows)


def on_field_sets(work: Path, field: Path, schedule: Schedule) -> None:
    def rows(name: str) -> Rows:
        task = _task(work, field / name, FIELD_TARGETS[name], schedule)
        return ([recipe, *_figures(task, **options)] for recipe, options in RECIPES.items())

    print_joined("The field sets", ["Recipe", *COLUMNS], {name: rows(name) for name in FIELD_TARGETS})
