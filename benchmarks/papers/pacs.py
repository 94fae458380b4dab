"""DRM on PACS, with each domain held out in turn."""

import tempfile
import time
from dataclasses import replace
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import get_args

import numpy as np

from acclimate.models.runtime import OnnxRuntime, cores
from acclimate.models.selection import Selection
from acclimate.training.calibration import GAMMAS
from acclimate.training.export import export_graph
from acclimate.training.settings import TrainingSettings
from acclimate.training.split import divide
from acclimate.training.start import start

from ..adaptation import orders, replayed
from ..cases import FROZEN, cases, train_frozen
from ..serving.limit import bare_loop
from ..serving.load import some_jpegs
from ..tables import percent, points, print_table
from .runs import fine_tuned_in, on_sources, on_target
from .schedule import Schedule
from .streams import accuracy
from .tasks import pacs_tasks

PUBLISHED = {("erm", "frozen"): 80.0, ("drm", "frozen"): 80.3, ("drm", "retrain-heads"): 83.0}
PUBLISHED_RETRAIN_ALL = 84.7
# Guards, batch and pseudo-labels. A short schedule retrains the encoder under the default, and the paper's variants.
VARIANTS = list(product((True, False), (32, 8), ("ensemble", "per-head")))
FEW_VARIANTS = [(True, 32, "ensemble"), (False, 32, "ensemble"), (False, 32, "per-head"), (False, 8, "ensemble")]
TIMED_ROUNDS, TIMED_STEPS = 3, 15


def _with_mean(shares: list[float], shown=percent) -> str:
    return f"{' / '.join(map(shown, shares))}: {shown(fmean(shares))}"


def fine_tuned(work: Path, pacs: Path, schedule: Schedule) -> None:
    tasks = pacs_tasks(work, pacs, schedule)
    targets = [task.target(*task.targets) for task in tasks]
    title = " / ".join(task.targets[0] for task in tasks) + ": their mean"

    def headline(preset: str, method: str) -> list[object]:
        places = [(task.run(preset=preset), *target) for task, target in zip(tasks, targets, strict=True)]
        by_sources = [accuracy(on_sources(run), measured, method=method) for run, _, measured in places]
        by_target = [accuracy(on_target(choosing, run), measured, method=method) for run, choosing, measured in places]
        published = PUBLISHED.get((preset, method), "")
        return [preset.upper(), f"`{method}`", _with_mean(by_sources), _with_mean(by_target), published]

    print_table(
        f"PACS, fine-tuned. {title}",
        ["Model", "Method", "Chosen on the sources", "Chosen on the target", "Published"],
        (headline(*one) for one in product(("erm", "drm"), ("frozen", "refit", "retrain-heads"))),
    )

    drm = [(on_sources(task.run(preset="drm")), measured) for task, (_, measured) in zip(tasks, targets, strict=True)]

    def under(selection: str, gamma: float) -> str:
        rules = [{"selection": selection, "gamma": gamma, "mix": mix} for mix in ("probabilities", "logits")]
        return " / ".join(percent(fmean(accuracy(*place, **rule) for place in drm)) for rule in rules)

    print_table(
        "Frozen DRM's mean accuracy, mixing probabilities / logits",
        ["Selection", *(f"γ = {gamma:g}" for gamma in GAMMAS)],
        ([f"`{selection}`", *(under(selection, gamma) for gamma in GAMMAS)] for selection in get_args(Selection)),
    )

    def gains(method: str, count: int | None, guards: bool, batch: int, whose: str) -> list[str]:
        settings = {"method": method, "guards": guards, "batch": batch, "pseudo_labels": whose}
        adapted = np.array([accuracy(*place, count, **settings) for place in drm])
        gained = adapted - [accuracy(*place, count) for place in drm]
        variant = [f"`{method}`", "on" if guards else "off", str(batch), f"`{whose}`"]
        return [*variant, _with_mean(list(gained), points), percent(adapted.mean())]

    count = schedule.retrained
    rows = [("retrain-heads", None, *one) for one in VARIANTS]
    rows += [("retrain-all", count, *one) for one in (FEW_VARIANTS if count else VARIANTS)]
    print_table(
        f"DRM's gain from retraining, whose published best is {PUBLISHED_RETRAIN_ALL}. {title}",
        ["Method", "Guards", "Batch", "Pseudo-labels", "Gain", "Mean accuracy"],
        (gains(*row) for row in [("refit", count, *VARIANTS[0]), *rows]),
    )


def frozen(work: Path, pacs: Path, schedule: Schedule) -> None:
    train_frozen(work, "dinov2", pacs)
    found = [
        np.mean([replayed(case, rows, "refit")[:2] for rows in orders(case, *case.targets, "shuffled")], (0, 2))
        for case in cases(work, "dinov2")
    ]
    row = [_with_mean(list(shares)) for shares in np.transpose(found)[::-1]]
    print_table("PACS on DINOv2's features, with no fine-tuning", ["`frozen`", "`refit`"], [row])


def speed(work: Path, pacs: Path, schedule: Schedule) -> None:
    """Nothing else may run meanwhile."""
    task = pacs_tasks(work, pacs, schedule)[0]
    settings = TrainingSettings.parse(schedule.pacs | {"steps": TIMED_STEPS})
    whole = divide(task.sources, start(settings).encoder.preprocessing, settings)
    # So that steps take most of the time, as in a long run.
    few = replace(
        whole, train=whole.train.take(slice(0, None, 20)), validation=whole.validation.take(slice(0, None, 50))
    )

    def seconds(preset: str) -> float:
        first = start(settings.model_copy(update={"preset": preset}))
        with tempfile.TemporaryDirectory() as scratch:
            began = time.perf_counter()
            fine_tuned_in(Path(scratch), first.encoder, few, first.settings)
            return time.perf_counter() - began

    seconds("erm")  # warms it up
    ratios = [seconds("drm") / seconds("erm") for _ in range(TIMED_ROUNDS)]
    print_table(
        "DRM's training time over ERM's",
        ["Median", "Range"],
        [[f"{np.median(ratios):.2f}", f"{min(ratios):.2f} to {max(ratios):.2f}"]],
    )

    rows, jpegs = [], some_jpegs(pacs, 64)
    for family in ("resnet18", "dinov2"):
        encoder = start(TrainingSettings(backbone=FROZEN[family])).encoder
        graph = export_graph(encoder, np.stack([encoder.preprocessing.pixels(jpeg) for jpeg in jpegs[:2]]))
        rate = bare_loop(encoder.preprocessing, OnnxRuntime(graph), jpegs, 10, cores(), 4)["rate"]
        rows.append([family, f"{rate:.1f}"])
    print_table("Decoding and encoding on all cores, in fp32", ["Encoder", "Images a second"], rows)
