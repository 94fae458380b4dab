"""`acclimate label`."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from ..client import Client
from ..models.errors import listed, unknown
from ..models.images.files import portable
from ..models.schemas.identity import queue_of
from ..models.schemas.reports import Labelling, LabelStatus, StreamReport
from ..training.progress import percent, some
from .output import print_findings, print_table
from .sheets import UNRECORDED, place_in, read_labels


def send_labels(file: Path, client: Client, stream: str | None, new_classes: bool, how: Labelling) -> None:
    classes = list(dict.fromkeys(name for one in client.models() for name in client.model(one.name)["classes"]))
    labels = read_labels(file, stream, classes)
    with warnings.catch_warnings(action="ignore"):  # each stream's status is printed, and holds them
        statuses = _send(partial(_labelled, client, new_classes, how), labels)
    print(", ".join(f"{count} {status}" for status, count in sorted(Counter(statuses.values()).items())))
    taken = [labels[line] for line, status in statuses.items() if not status.startswith("unknown")]
    if new_classes and (new := sorted({label["true_label"] for label in taken} - set(classes))):
        print(f"Classes that the bundle lacks: {some(new)}")
    if reports := _streams_of(client, taken):
        for report in reports:
            print_findings(report)
        print("\nOn all the labels, however they were chosen:")
        header = ["Stream", "Labels", "Accuracy", "Frozen accuracy", "Balanced", "Frozen balanced"]
        print_table(header, map(_measured, reports))
    faults = [
        f"{place_in(file)} {line}: {_fault(labels[line], status, classes)}"
        for line, status in statuses.items()
        if status.startswith("unknown")
    ]
    if faults:
        heading = f"{len(faults)} of the {len(labels)} labels in {file} were not taken. Mend them and send it again."
        advice = " If a class is new, add --new-class." * ("unknown_class" in statuses.values() and not new_classes)
        raise listed(heading + advice, faults)


def _labelled(client: Client, new_classes: bool, how: Labelling, labels: Iterable[dict[str, str]]) -> list[LabelStatus]:
    flag = {"new_class": True} if new_classes else {}
    return client.label(({**label, **flag} for label in labels), sample=how.sample, withdraw=how.withdraw)


def _send(
    send: Callable[[Iterable[dict[str, str]]], list[LabelStatus]], labels: dict[int, dict[str, str]]
) -> dict[int, LabelStatus]:
    """A sheet may spell a path as Windows or macOS does, or leave out the folder that names its stream."""
    statuses = dict(zip(labels, send(labels.values()), strict=True))
    for spelling in ("{ref}", "{stream}/{ref}"):
        missed = {
            line: label | {"ref": portable(spelling.format(ref=label["ref"], stream=label.get("stream", ".")))}
            for line, label in labels.items()
            if statuses[line] == "unknown_prediction" and "id" not in label
        }
        statuses.update(zip(missed, send(missed.values()), strict=True))
    return statuses


def _streams_of(client: Client, labels: list[dict[str, str]]) -> list[StreamReport]:
    one_id_each = {queue_of(label["id"]): label["id"] for label in labels if "id" in label}
    found = {(past.stream, past.owner) for id in one_id_each.values() for past in client.predictions(id=id)}
    named = {(label.get("stream"), None) for label in labels if "id" not in label}
    reports = (client.stream(name, owner=owner).describe() for name, owner in [*found, *named] if name)
    return [report for _, report in sorted({(report.name, report.owner): report for report in reports}.items())]


def _measured(r: StreamReport) -> list[object]:
    shares = r.accuracy, r.frozen_accuracy, r.balanced_accuracy, r.frozen_balanced_accuracy
    return [r.name, r.labels, *map(percent, shares)]


def _fault(label: dict[str, str], status: str, classes: list[str]) -> str:
    if status == "unknown_class" and label["true_label"] in classes:
        return (
            f"An earlier bundle made this prediction, and it had no class {label['true_label']!r}. "
            "With --new-class, the label counts as that bundle's error."
        )
    if status == "unknown_class":
        return str(unknown("class", label["true_label"], classes))
    if label.get("id") == UNRECORDED:
        return "No server holds this answer: it came from --bundle, or while the store was failing. Remove the row."
    if "id" in label:
        return f"No prediction has the id {label['id']!r}."
    if "stream" in label:
        return (
            f"No stream {label['stream']!r} has the ref {label['ref']!r}. Write the ref as `acclimate predict` "
            "printed it, and name the stream in a column `stream` or with --stream (--stream '' for none)."
        )
    return f"No prediction outside a stream has the ref {label['ref']!r}. Name its stream with --stream."
