"""`acclimate label`."""

from collections import Counter
from pathlib import Path

from ..client import Client
from ..models.errors import AcclimateError, unknown
from ..models.files import portable
from ..models.identity import ID_LENGTH, line_of
from ..training.data import folded
from ..training.progress import percent
from ..training.tables import read_table
from .output import print_table

# A sheet of past predictions has both `true_label` and `label`, so the first must win.
_COLUMNS = {
    "label": ["true_label", "label", "class"],
    "id": ["id"],
    "ref": ["ref", "path", "file", "filename", "file_name", "image"],
    "stream": ["stream"],
}
_FAULTS_SHOWN = 10


def send_labels(file: Path, url: str, api_key: str | None, stream: str | None) -> None:
    with Client(url, api_key=api_key) as client:
        classes = client.model()["classes"]
        labels = read_labels(file, stream, classes)
        statuses = dict(zip(labels, client.label(labels.values()), strict=True))
        # A sheet made on Windows or macOS spells a path otherwise than `predict` does.
        missed = [line for line, status in statuses.items() if status == "unknown_prediction" and "ref" in labels[line]]
        respelt = (labels[line] | {"ref": portable(labels[line]["ref"])} for line in missed)
        statuses.update(zip(missed, client.label(respelt), strict=True))
        print(", ".join(f"{count} {status}" for status, count in sorted(Counter(statuses.values()).items())))
        taken = [labels[line] for line, status in statuses.items() if status in ("applied", "recorded")]
        if names := _streams_of(client, taken):
            reports = [client.stream(name).describe() for name in names]
            print_table(
                ["Stream", "Labels", "Accuracy", "Frozen accuracy"],
                ([r.name, r.labels, percent(r.accuracy), percent(r.frozen_accuracy)] for r in reports),
            )
    faults = [
        f"line {line}: {_fault(labels[line], status, classes)}"
        for line, status in statuses.items()
        if status.startswith("unknown")
    ]
    if faults:
        heading = f"{len(faults)} of the {len(labels)} labels in {file} were not taken. Mend them and send it again."
        raise AcclimateError("\n".join([heading, *faults[:_FAULTS_SHOWN]]))


def read_labels(file: Path, stream: str | None, classes: list[str]) -> dict[int, dict[str, str]]:
    """By line number. A row with no label is one that nobody has got to yet, and is passed over."""
    spellings = Counter(folded(name) for name in classes)
    by_spelling = {folded(name): name for name in classes if spellings[folded(name)] == 1}
    labels: dict[int, dict[str, str]] = {}
    first_lines: dict[object, int] = {}
    for line, row in read_table(file, _COLUMNS, required=[["label"], ["id", "ref"]]):
        if not (truth := row.pop("label", None)):
            continue
        if "id" not in row and "ref" not in row:
            raise AcclimateError(f"{file}, line {line}: the label {truth!r} has no id or ref beside it. Add one.")
        if "ref" in row and len(row.get("id", "")) != ID_LENGTH:
            row.pop("id", None)  # a sheet's own row numbers
        given = {"stream": stream} if stream is not None else {}
        label = labels[line] = given | row | {"true_label": by_spelling.get(folded(truth), truth)}
        first = first_lines.setdefault(label.get("id") or (label.get("stream"), portable(label["ref"])), line)
        if labels[first]["true_label"] != label["true_label"]:
            raise AcclimateError(f"{file}, lines {first} and {line}: one image has two different labels. Keep one.")
    if not labels:
        raise AcclimateError(f"{file} holds no labels. Fill in its label column.")
    return labels


def _streams_of(client: Client, labels: list[dict[str, str]]) -> list[str]:
    one_id_each = {line_of(label["id"]): label["id"] for label in labels if "id" in label}
    names = {past.stream for id in one_id_each.values() for past in client.predictions(id=id)}
    names |= {label.get("stream") for label in labels if "id" not in label}
    return sorted(name for name in names if name)


def _fault(label: dict[str, str], status: str, classes: list[str]) -> str:
    if status == "unknown_class":
        return str(unknown("class", label["true_label"], classes))
    if "id" in label:
        return f"No prediction has the id {label['id']!r}."
    if "stream" in label:
        return (
            f"The stream {label['stream']!r} has no ref {label['ref']!r}. Write it as `acclimate predict` printed it."
        )
    return f"No prediction outside a stream has the ref {label['ref']!r}. Name its stream with --stream."
