"""Where progress and results are shown."""

from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table

# Users' labels and paths may hold brackets and colons, which must not be read as markup.
console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)


def print_table(title: str, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    # Without rules, the widest table fits 80 columns and no figure is cut short.
    table = Table(*columns, title=title, box=None, padding=(0, 0, 0, 1))
    table.columns[0].no_wrap = True
    for figures in table.columns[1:]:
        figures.justify = "right"
    for row in rows:
        table.add_row(*(f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in row))
    console.print(table)
