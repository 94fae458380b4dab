"""What longer training, regularisers and the preset `drm-map` give a fine-tuned ResNet-18 on a held-out domain."""

from pathlib import Path

from acclimate.training.data.listing import list_images

from ..tables import percent, print_table
from .runs import on_sources
from .schedule import Schedule
from .streams import accuracy
from .tasks import Task

PACS_TARGET = "cartoon"
FIELD_TARGETS = {"rsscn7_scale": "scale4", "elpv": "poly"}
RECIPES: dict[str, dict[str, object]] = {
    "The default": {},
    **{f"`{name}`": {"regularisers": [name]} for name in ("swad", "mixstyle", "freeze-early")},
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
    for name, target in FIELD_TARGETS.items():
        task = _task(work, field / name, target, schedule)
        rows = ([recipe, *_figures(task, **options)] for recipe, options in RECIPES.items())
        print_table(f"{name}, {target}", ["Recipe", *COLUMNS], rows)
