"""A temporary folder for users' images, which must not outlive the command."""

import signal
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

# By default these end a process at once, and nothing is cleaned up.
_STOPS = [one for one in signal.Signals if one.name in ("SIGTERM", "SIGHUP")]


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with ExitStack() as stack:
        for stop in _STOPS if threading.current_thread() is threading.main_thread() else ():
            if signal.getsignal(stop) == signal.SIG_DFL:
                stack.callback(signal.signal, stop, signal.signal(stop, lambda number, _: sys.exit(128 + number)))
        yield Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="acclimate-")))
