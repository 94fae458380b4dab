"""The tables and the plot of a finished run.

python -m benchmarks.serving.report WORK
"""

import json
import re
import sys
from importlib.metadata import version
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from acclimate.models.encoders.runtime import cores

from ..tables import print_table
from .servers import PEERS

OURS, OURS_FROZEN, LIMIT = "Acclimate", "Acclimate, frozen streams", "The limit"
ENGINES = {"int8": "INT8", "fp32": "fp32", "torch": "torch"}
CLIENTS = (1, 8, 64)


def hardware() -> str:
    processor = Path("/proc/cpuinfo").read_text()
    name = found[1] if (found := re.search(r"model name\s*: (.*)", processor)) else "a processor"
    libraries = ", ".join(f"{library} {version(library)}" for library in ("onnxruntime", "torch", "pillow"))
    return f"{cores()} cores of {name}, {'with' if 'vnni' in processor else 'without'} VNNI; {libraries}"


class Results:
    def __init__(self, work: Path) -> None:
        found = json.loads((work / "results.json").read_text())
        self.hardware, self._rows = found["hardware"], found["rows"]
        setups = {(one["server"], one["engine"]): one["setup"] for one in found["servers"]}
        names = (LIMIT, OURS, OURS_FROZEN, *PEERS)
        self.setups = {(n, e): setups[n, e] for e in ENGINES for n in names if (n, e) in setups}

    def of(self, server: str, engine: str, figure: str, clients: int | None = None, kind: str = "small") -> np.ndarray:
        """One value for each round."""
        wanted = {"server": server, "engine": engine} | ({"clients": clients, "kind": kind} if clients else {})
        return np.array([row[figure] for row in self._rows if wanted.items() <= row.items() and figure in row])


def spread(values: np.ndarray, digits: int = 0) -> str:
    """The median of the rounds, and their range."""
    if not len(values):
        return ""
    return f"{np.median(values):,.{digits}f} ({values.min():,.{digits}f}–{values.max():,.{digits}f})"


def _print_tables(results: Results) -> None:
    def latency(server: str, engine: str, clients: int, kind: str = "small") -> str:
        if server == LIMIT and clients > 1:  # a loop has no queue
            return ""
        return " / ".join(
            filter(None, (spread(results.of(server, engine, f, clients, kind)) for f in ("median", "p99")))
        )

    def rates(server: str, engine: str, kind: str = "small") -> list[str]:
        return [spread(results.of(server, engine, "rate", clients, kind), 1) for clients in CLIENTS]

    columns = [f"{clients} client{'s' * (clients > 1)}" for clients in CLIENTS]
    print(results.hardware)
    cases = {f"{server}, {ENGINES[engine]}": (server, engine, "small") for server, engine in results.setups}
    cases |= {f"{OURS}, INT8, {name}": (OURS, "int8", name.lower()) for name in ("WebSocket", "retry keys")}
    cases |= {f"{server}, INT8, 12 megapixels": (server, "int8", "large") for server in (LIMIT, OURS, *PEERS)}
    print_table("Images a second", ["", *columns], ([name, *rates(*case)] for name, case in cases.items()))
    print_table(
        "Median / 99th percentile, ms",
        ["", *columns],
        ([name, *(latency(s, e, clients, kind) for clients in CLIENTS)] for name, (s, e, kind) in cases.items()),
    )
    print_table(
        "Each server",
        ["", "Best setup", "Memory, MB", "Seconds to ready"],
        (
            [
                f"{server}, {ENGINES[engine]}",
                ", ".join(f"{name} {number}" for name, number in (setup or {}).items()),
                spread(results.of(server, engine, "megabytes")),
                spread(results.of(server, engine, "ready"), 1),
            ]
            for (server, engine), setup in results.setups.items()
        ),
    )


def _plot(results: Results, file: Path) -> None:
    figure = Figure((10, 5), layout="constrained")
    shown = list(results.setups)
    colours = ["#555555" if s == LIMIT else "#b8b8b8" if s in PEERS else "#1f77b4" for s, _ in shown]
    panels = {"Images a second, 64 clients": ("rate", 64), "Median latency in ms, one client": ("median", 1)}
    for axes, (title, what) in zip(figure.subplots(1, 2, sharey=True), panels.items(), strict=True):
        least, middle, most = np.percentile([results.of(*one, *what) for one in shown], [0, 50, 100], axis=1)
        names = [f"{server}, {ENGINES[engine]}" for server, engine in shown]
        axes.barh(names, middle, xerr=[middle - least, most - middle], color=colours)
        axes.set(title=title, ylim=(len(shown) - 0.5, -0.5))
        axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel(f"Medians and ranges over the rounds. {results.hardware}.", fontsize=9)
    figure.savefig(file, dpi=100)


def publish(work: Path) -> None:
    _print_tables(results := Results(work))
    _plot(results, work / "serving.png")


if __name__ == "__main__":
    publish(Path(sys.argv[1]))
