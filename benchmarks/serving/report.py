"""The tables of a finished run."""

import math
import re
from importlib.metadata import version
from pathlib import Path

import numpy as np
from scipy import stats

from acclimate.models.encoders.runtime import cores

from ..tables import print_table
from .servers import Running

OURS, LIMIT = "Acclimate", "The limit"
ALONE, RETRYING, SOCKETS = ", one client", ", retry keys", ", WebSocket"
LARGE, ON_TORCH = ", 12 megapixels", ", eager torch"
Figures = dict[str, float]


def paired(ours: np.ndarray, theirs: np.ndarray) -> tuple[float, float, float]:
    """The geometric mean of the rounds' ratios, and its 95% interval."""
    logs = np.log(ours / theirs)
    low, high = stats.t.interval(0.95, len(logs) - 1, logs.mean(), stats.sem(logs))
    return math.exp(logs.mean()), math.exp(low), math.exp(high)


def publish(found: dict[str, list[Figures]], best: str, running: dict[str, Running]) -> None:
    def of(name: str, figure: str) -> np.ndarray:
        return np.array([one[figure] for one in found[name]])

    def row(title: str, ours: str, theirs: str, figure: str, target: float | None = None) -> list[str]:
        ratio, low, high = paired(of(ours, figure), of(theirs, figure))
        missed = target is not None and (ratio < target if figure == "rate" else ratio > target)
        wanted = f"at {'least' if figure == 'rate' else 'most'} {target}" if target else ""
        return [title, wanted, f"{ratio:.3f} ({low:.3f} to {high:.3f})" + ", **missed**" * missed]

    ratios = [
        row("Throughput, to the limit's", OURS, LIMIT, "rate", 0.9),
        row(f"Throughput, to the best peer's ({best})", OURS, best, "rate", 1.05),
        row("One client's median latency, to the limit's", OURS + ALONE, LIMIT + ALONE, "median", 1.2),
        row("Throughput with retry keys, to without", OURS + RETRYING, OURS, "rate", 0.95),
        row(f"Throughput of {best}, to the limit's", best, LIMIT, "rate"),
        row(f"One client's median latency, to {best}'s", OURS + ALONE, best + ALONE, "median"),
        row(f"Throughput, to {best}'s on eager torch", OURS, best + ON_TORCH, "rate"),
        row("CPU time for an image, to the limit's", OURS, LIMIT, "cpu"),
        row(f"CPU time for an image, to {best}'s", OURS, best, "cpu"),
    ]
    print_table(hardware(), ["Ratio", "Target", "Measured, with its 95% interval"], ratios)
    columns = {"rate": "Images a second", "median": "Latency, ms", "p99": "99th percentile", "cpu": "CPU an image, ms"}
    medians = ([name, *(f"{np.median(of(name, figure)):.1f}" for figure in columns)] for name in sorted(found))
    print_table("Medians of the rounds", ["Load", *columns.values()], medians)
    sizes = ([name, f"{one.megabytes():,.0f}", f"{one.ready_seconds:.1f}"] for name, one in running.items())
    print_table("Memory and start", ["Server", "Memory, MB", "Seconds to the first answer"], sizes)


def hardware() -> str:
    processor = Path("/proc/cpuinfo").read_text()
    name = found[1] if (found := re.search(r"model name\s*: (.*)", processor)) else "a processor"
    libraries = ", ".join(f"{library} {version(library)}" for library in ("onnxruntime", "torch", "pillow"))
    return f"{cores()} cores of {name}, {'with' if 'vnni' in processor else 'without'} VNNI; {libraries}"
