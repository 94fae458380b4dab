"""Results as Markdown."""

from collections.abc import Iterable, Mapping, Sequence

Rows = Iterable[Sequence[object]]


def print_table(title: str, header: Sequence[str], rows: Rows) -> None:
    print(f"\n{title}\n\n| {' | '.join(header)} |\n{'|---' * len(header)}|", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def print_joined(title: str, header: Sequence[str], tables: Mapping[str, Rows], names: int = 1) -> None:
    """Several tables as one, whose cells are "a / b". The first `names` cells of a row say which row it is."""
    joined: dict[tuple[object, ...], list[Sequence[object]]] = {}
    for rows in tables.values():
        for row in rows:
            joined.setdefault(tuple(row[:names]), []).append(row[names:])
    rows = ([*name, *(" / ".join(map(str, cell)) for cell in zip(*own, strict=True))] for name, own in joined.items())
    print_table(f"{title}: {' / '.join(tables)}", header, rows)


def print_columns(title: str, columns: Mapping[str, Mapping[str, str]]) -> None:
    """Each column is given as its figures by name."""
    names = dict.fromkeys(name for figures in columns.values() for name in figures)
    print_table(title, ["", *columns], ([name, *(own.get(name, "") for own in columns.values())] for name in names))


def percent(share: float) -> str:
    return f"{100 * share:.1f}"


def points(share: float) -> str:
    return f"{round(100 * share, 1) + 0:+.1f}".replace("-", "−")
