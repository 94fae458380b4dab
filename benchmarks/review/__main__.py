"""The targets of review, on the field sets.

python -m benchmarks.review WORK [--family NAME]... [--part teach|measure|max-error|flags|new-class]...
"""

import argparse
from pathlib import Path

from threadpoolctl import threadpool_limits

from ..cases import FAMILIES, FIELD, cases
from .flags import flags, new_class
from .labels import max_error, measure, teach

PARTS = {"teach": teach, "measure": measure, "max-error": max_error, "flags": flags, "new-class": new_class}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--family", action="append", choices=FAMILIES)
    parser.add_argument("--part", action="append", choices=PARTS)
    arguments = parser.parse_args()
    threadpool_limits(1, "blas")
    for family in arguments.family or FIELD:
        for part in arguments.part or PARTS:
            PARTS[part](family, list(cases(arguments.work, family)))


if __name__ == "__main__":
    main()
