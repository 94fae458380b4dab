"""A data set with some domains held out, divided as the papers divide it."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from acclimate.training.data import Dataset, Entry
from acclimate.training.listing import list_images
from acclimate.training.mnist import COLOUR_AGREEMENT, mnist_entries

from .runs import Images, Run
from .schedule import Schedule


class Task:
    """A tenth of a target chooses checkpoints, and the rest of it is measured, in a random order."""

    def __init__(self, folder: Path, entries: list[Entry], targets: Sequence[str], settings: dict[str, object]) -> None:
        self.folder, self.targets, self.settings = folder / "+".join(targets), targets, settings
        self.classes = sorted({entry.label for entry in entries})
        self.domains: dict[str, list[Entry]] = {}
        for row in np.random.default_rng(0).permutation(len(entries)):
            self.domains.setdefault(entries[row].domain, []).append(entries[row])
        self.sources = [entry for entry in entries if entry.domain not in targets]

    def run(self, **options: object) -> Run:
        return Run(self.folder, self.sources, **self.settings | options)

    def target(self, domain: str) -> tuple[Images, Images]:
        """The images that choose, and those that are measured."""
        return self._divided(domain, self.domains[domain])

    def _divided(
        self, name: str, own: list[Entry], choosing: int | None = None, measured: int | None = None
    ) -> tuple[Images, Images]:
        tenth = len(own) // 10
        parts = {f"{name}-choosing": own[:tenth][:choosing], name: own[tenth:][:measured]}
        first, second = (Images(label, Dataset.of(part, self.classes)) for label, part in parts.items())
        return first, second


def pacs_tasks(work: Path, pacs: Path, schedule: Schedule) -> list[Task]:
    entries = list_images(pacs)
    return [Task(work / "pacs", entries, [target], schedule.pacs) for target in Dataset.of(entries).domains]


class Digits(Task):
    """Of each source, one tenth validates and another is measured, so that no IID figure has chosen anything."""

    def __init__(self, work: Path, mnist: Path, schedule: Schedule, name: str, targets: Sequence[str]) -> None:
        settings = {"backbone": "conv4", "augment": "none"} | schedule.digits
        super().__init__(work / name, mnist_entries(name, mnist, COLOUR_AGREEMENT), targets, settings)
        self.schedule, self._mnist = schedule, mnist
        self.sources, unseen = [], []
        for own in (own for domain, own in sorted(self.domains.items()) if domain not in targets):
            tenth = len(own) // 10
            self.sources += [entry._replace(split="validation") for entry in own[:tenth][: schedule.choosing]]
            self.sources += own[2 * tenth :]
            unseen += own[tenth : 2 * tenth][: schedule.measured]
        self.iid = Images("sources", Dataset.of(unseen, self.classes))

    def target(self, domain: str) -> tuple[Images, Images]:
        return self._divided(domain, self.domains[domain], self.schedule.choosing, self.schedule.measured)

    def recoloured(self, agreement: float) -> tuple[Images, Images]:
        """Colored MNIST's target with another colour agreement. The sources do not depend on it."""
        [domain] = self.targets
        if agreement == COLOUR_AGREEMENT:
            return self.target(domain)
        own = [entry for entry in mnist_entries("colored-mnist", self._mnist, agreement) if entry.domain == domain]
        return self._divided(f"{domain}-{agreement}", own, self.schedule.choosing, self.schedule.measured)
