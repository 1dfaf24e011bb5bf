"""A table as CSV, Markdown and LaTeX. In each, a user's text stays text."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from finegrain._util.io import write_text
from finegrain._util.tables import write_csv
from finegrain.study.report.latex import latex_table

_NAMING = ("Score", "Against", "Images", "Answers of", "Settings", "Level")
_COLUMNS_ACROSS, _LONGEST_WORD = 7, 13


@dataclass(frozen=True)
class Table:
    name: str
    title: str
    note: str
    shown: pd.DataFrame
    """Rounded, as text."""
    data: pd.DataFrame
    """In full precision, for the CSV."""
    bold: frozenset[tuple[int, int]] = frozenset()
    """Rows and columns. Such a table's headings `set: metric` take two rows in LaTeX."""

    @property
    def naming_columns(self) -> int:
        titles = self.shown.columns
        return next((n for n, title in enumerate(titles[1:], start=1) if title not in _NAMING), len(titles))

    def column_parts(self) -> list[list[int]]:
        """A page holds only so many columns. The rest go on below, beside those that name the rows."""
        count, names = len(self.shown.columns), self.naming_columns
        parts = -(-(count - names) // max(1, _COLUMNS_ACROSS - names))
        return [[*range(names), *part.tolist()] for part in np.array_split(np.arange(names, count), max(1, parts))]

    def is_long(self, column: int) -> bool:
        """Whether its heading holds a word that must be broken to fit."""
        return max(map(len, str(self.shown.columns[column]).split()), default=0) > _LONGEST_WORD

    def save(self, folder: Path, prefix: str) -> None:
        lines = [list(map(str, self.shown.columns)), *self.shown.astype(str).to_numpy().tolist()]
        write_csv(folder / f"{prefix}{self.name}.csv", self.data)
        write_text(folder / f"{prefix}{self.name}.md", _markdown(lines, self.note))
        write_text(folder / f"{prefix}{self.name}.tex", latex_table(lines, self.note, self.bold, self.naming_columns))


def _markdown(lines: list[list[str]], note: str) -> str:
    def escape(text: str) -> str:
        text = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;").replace("\n", " ")
        return re.sub(r"[\\`*_|$~]|\](?=[(\[])", lambda match: f"\\{match[0]}", text)

    head, *body = ("| " + " | ".join(map(escape, cells)) + " |" for cells in lines)
    return "\n".join([head, "|" + "---|" * len(lines[0]), *body, "", escape(note), ""])
