"""An evaluation for people: a table, and one self-contained HTML page."""

import io
from collections.abc import Iterable, Sequence
from html import escape
from importlib import import_module
from itertools import groupby
from pathlib import Path
from statistics import fmean

from ...models.classifier.bundle import Manifest
from ...models.errors import AcclimateError
from ..progress import evidence_in_words, percent
from .replay import Evaluation, Result

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 64rem; margin: 2rem auto; padding: 0 1rem; color: #222 }
div { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .25rem .75rem; border-bottom: 1px solid #ddd; text-align: left; white-space: nowrap }
svg { max-width: 100%; height: auto }
"""


def results_table(results: Sequence[Result]) -> tuple[list[str], list[list[str]]]:
    header = ["Domain", "Scenario", "Method", "Images", "Accuracy", "Gain", "Balanced", "Lowest recall"]
    header += ["Calibration error", "Estimated accuracy", "To a person", "Errors passed"]
    rows = []
    for r in results:
        weakest = min(r.recall, key=r.recall.__getitem__)
        row = [r.domain, r.scenario, r.method, str(r.samples), percent(r.accuracy), f"{100 * r.gain:+.1f}"]
        row += [percent(r.balanced_accuracy), f"{percent(r.recall[weakest])} {weakest}"]
        rows.append([*row, percent(r.calibration_error), _estimate(r), percent(r.review_rate), percent(r.passed_error)])
    for scenario, method in dict.fromkeys((r.scenario, r.method) for r in results):
        if len(alike := [r for r in results if (r.scenario, r.method) == (scenario, method)]) > 1:
            rows.append(["(mean)", scenario, method, *_over_domains(alike), *[""] * 5])
    return header, rows


def findings(results: Sequence[Result]) -> list[str]:
    """What each adapting stream's labels would have told its user."""
    return [
        f"{r.domain}, {r.scenario}, {r.method}, before the labels: {evidence_in_words(r.evidence)}"
        for r in results
        if r.evidence and r.method != "frozen"
    ]


def _estimate(result: Result) -> str:
    if not (bounds := result.estimated_accuracy_range):
        return percent(None)
    return f"{percent(result.estimated_accuracy)} ({bounds[0]:.0%} to {bounds[1]:.0%})"


def _over_domains(results: Sequence[Result]) -> list[str]:
    shares = ((r.accuracy, r.gain, r.balanced_accuracy) for r in results)
    accuracy, gain, balanced = map(fmean, zip(*shares, strict=True))
    return [str(sum(r.samples for r in results)), percent(accuracy), f"{100 * gain:+.1f}", percent(balanced)]


def check_report_path(path: Path) -> None:
    """Comes before the work, so that none is lost."""
    import_module("matplotlib")  # the light install lacks it
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise AcclimateError(f"The report is an HTML page, and {path} is not one. Name a file such as report.html.")
    if not path.parent.is_dir():
        raise AcclimateError(f"There is no folder {path.parent} for the report. Check the path.")


def write_report(path: Path, manifest: Manifest, evaluation: Evaluation) -> None:
    heads = ["Domain", *("(pooled)" if domain is None else domain for domain in manifest.heads)]
    matrix = (
        [domain, *(f"{percent(head.accuracy)} ({head.entropy:.2f})" for head in cells)]
        for domain, cells in evaluation.heads.items()
    )
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8"><title>Acclimate evaluation</title>',
        f"<style>{_STYLE}</style><h1>Evaluation of the bundle {escape(manifest.fingerprint)}</h1>",
        "<p>Gain is in points of accuracy over the frozen model. The estimate and its range use no labels.</p>",
        _table(*results_table(evaluation.results)),
        *(f"<p>{escape(sentence)}</p>" for sentence in findings(evaluation.results)),
        "<h2>Domain × head</h2><p>Each frozen head's accuracy on each domain, and its mean entropy in nats.</p>",
        _table(heads, matrix),
    ]
    for (domain, scenario), group in groupby(evaluation.results, lambda result: (result.domain, result.scenario)):
        results = list(group)
        recalls = ([name, *(percent(result.recall[name]) for result in results)] for name in results[0].recall)
        parts += [f"<h2>{escape(domain)}, {scenario}</h2>", _chart(results)]
        parts.append(_table(["Recall of", *(result.method for result in results)], recalls))
    draft = path.with_name(f".{path.name}.part")
    draft.write_text("\n".join([*parts, "</html>\n"]), encoding="utf-8")
    draft.replace(path)


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(tag: str, cells: Sequence[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    return f"<div><table>{line('th', header)}{''.join(line('td', row) for row in rows)}</table></div>"


def _chart(results: Sequence[Result]) -> str:
    """Accuracy along the stream, as SVG. It holds none of the user's text."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import PercentFormatter

    figure = Figure(figsize=(9, 3), layout="constrained")
    axes = figure.subplots()
    for result in results:
        axes.plot(*zip(*result.curve, strict=True), ".--" if result.method == "frozen" else ".-", label=result.method)
    axes.set(xlabel="Images", ylabel="Accuracy since the last point", xlim=(0, None), ylim=(-0.02, 1.02))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right upper")
    svg = io.StringIO()
    figure.savefig(svg, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    return "<svg" + svg.getvalue().partition("<svg")[2]
