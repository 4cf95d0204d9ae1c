"""Tables for the terminal, as plain text."""

import io
import sys
from collections.abc import Container, Iterable, Sequence

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text


def format_table(
    head: Sequence[str], rows: Iterable[Sequence[str]], right: Container[str] = ()
) -> str:
    """`right` has the heads of the columns of figures. No cell is wrapped, or read as markup."""
    columns = (Column(Text(name), justify="right" if name in right else "left") for name in head)
    table = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*map(Text, row))
    text = io.StringIO()
    Console(file=text, width=sys.maxsize, color_system=None, force_jupyter=False).print(table)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())
