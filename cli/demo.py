"""`acclimate demo`: the whole job, on real digits."""

import csv
import shlex
import signal
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from shutil import which

import numpy as np

from ..client import Client
from ..local import train
from ..models.images.files import images_under
from ..training.progress import percent, say, track
from .digits import SOURCES, TARGET, domain_of, write_rotated_digits
from .launch import running_server
from .output import print_table
from .traffic import send_traffic

TRAINING = {"backbone": "conv4", "image_size": 16, "steps": 600}


def run_demo(out: Path, live: bool, port: int) -> None:
    digits, bundle = out / "digits", out / "bundle"
    target = digits / domain_of(TARGET)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that its server is stopped too
    if bundle.exists() and target.exists():
        say(f"Using the bundle in {bundle}. Delete {out} to train again.")
    else:
        write_rotated_digits(digits)
        say(f"Training on digits turned by {', '.join(map(str, SOURCES))} degrees")
        train(digits, bundle, holdout=[target.name], **TRAINING)  # type: ignore[arg-type]
    if live:
        return _serve_live(bundle, port)

    files = np.random.default_rng(0).permutation(np.array(images_under(target)))
    truths = {file.relative_to(target).as_posix(): file.parent.name for file in files}
    with (out / "labels.csv").open("w", newline="") as sheet:
        csv.writer(sheet).writerows([("ref", "label"), *truths.items()])

    with (
        tempfile.TemporaryDirectory() as scratch,
        running_server(bundle, Path(scratch, "demo.db")) as (url, _),
    ):
        client = Client(url)
        stream = client.stream("demo")
        for ref in track(truths, len(truths), f"Streaming digits turned by {TARGET} degrees, unlabelled"):
            stream.predict(target / ref, refs=[ref])
        # The labels come only now, to measure: every answer above was given without them.
        client.label({"stream": "demo", "ref": ref, "true_label": truth} for ref, truth in truths.items())
        report = stream.describe()

    print(f"\n{report.labels:,} digits turned by {TARGET} degrees, an angle that training never saw:\n")
    print_table(
        ["Model", "Accuracy"],
        [
            ["frozen", percent(report.frozen_accuracy)],
            [f"adapted ({report.method})", percent(report.accuracy)],
        ],
    )
    _suggest(bundle, digits, target, out / "labels.csv")


def _serve_live(bundle: Path, port: int) -> None:
    with running_server(bundle, "none", "--port", str(port)) as (url, _), suppress(KeyboardInterrupt):
        print(f"Watch four sites shift and adapt at {url}/ . Press Ctrl-C to stop.", flush=True)
        send_traffic(Client(url))


def _suggest(bundle: Path, digits: Path, target: Path, labels: Path) -> None:
    server = ["--url", "http://127.0.0.1:8000", "--stream", "mine"]
    commands: dict[str, list[object]] = {
        "Watch it adapt in a browser": ["demo", "--live", "--out", bundle.parent],
        "Compare the methods offline": ["evaluate", bundle, digits, "--domain", target.name],
        "Serve it": ["serve", bundle],
        "From another terminal, stream images to it": ["predict", target, *server],
        "Send their labels, and see the accuracy": ["label", labels, *server],
        "Train on your own domain/class/image folder": ["train", "FOLDER", "--freeze-encoder", "--out", "my-bundle"],
    }
    # `make demo` installs into an environment that the shell has not activated.
    program = "acclimate" if which("acclimate") else sys.argv[0]
    print("\nTry next:")
    for purpose, words in commands.items():
        print(f"\n  # {purpose}\n  {shlex.join([program, *map(str, words)])}")
