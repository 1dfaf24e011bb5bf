"""A table as CSV, Markdown and LaTeX. In each, a user's text stays text."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import numpy as np
import pandas as pd

from finegrain._util.io import write_text
from finegrain._util.tables import write_csv

_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "†": r"\dag{}",
    "−": "$-$",
    "\n": " ",
}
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

    def column_parts(self) -> list[list[int]]:
        """A page holds only so many columns. The rest go on below, beside those that name the rows."""
        count = len(self.shown.columns)
        names = next((n for n, title in enumerate(self.shown.columns[1:], start=1) if title not in _NAMING), count)
        parts = -(-(count - names) // max(1, _COLUMNS_ACROSS - names))
        return [[*range(names), *part.tolist()] for part in np.array_split(np.arange(names, count), max(1, parts))]

    def is_long(self, column: int) -> bool:
        """Whether its heading holds a word that must be broken to fit."""
        return max(map(len, str(self.shown.columns[column]).split()), default=0) > _LONGEST_WORD

    def save(self, folder: Path, prefix: str) -> None:
        lines = [list(map(str, self.shown.columns)), *self.shown.astype(str).to_numpy().tolist()]
        write_csv(folder / f"{prefix}{self.name}.csv", self.data)
        write_text(folder / f"{prefix}{self.name}.md", _markdown(lines, self.note))
        write_text(folder / f"{prefix}{self.name}.tex", _latex(lines, self.note, self.bold))


def _markdown(lines: list[list[str]], note: str) -> str:
    def escape(text: str) -> str:
        text = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;").replace("\n", " ")
        return re.sub(r"[\\`*_|$~]|\](?=[(\[])", lambda match: f"\\{match[0]}", text)

    head, *body = ("| " + " | ".join(map(escape, cells)) + " |" for cells in lines)
    return "\n".join([head, "|" + "---|" * len(lines[0]), *body, "", escape(note), ""])


def _latex(lines: list[list[str]], note: str, bold: frozenset[tuple[int, int]]) -> str:
    head, *body = ([cell.translate(str.maketrans(_LATEX)) for cell in cells] for cells in lines)
    for row, column in bold:
        body[row][column] = f"\\textbf{{{body[row][column]}}}"
    columns = "l" + ("c" if bold else "l") * (len(head) - 1)
    start = [
        "% Needs \\usepackage{booktabs}. " + " ".join(note.split()),
        f"\\begin{{tabular}}{{{columns}}}",
        r"\toprule",
    ]
    rows = [*(_two_headings(head) if bold else [_row(head)]), r"\midrule", *map(_row, body)]
    return "\n".join([*start, *rows, r"\bottomrule", r"\end{tabular}", ""])


def _row(cells: Iterable[str]) -> str:
    return " & ".join(cells) + r" \\"


def _two_headings(head: list[str]) -> list[str]:
    parts, above, rules = [title.rpartition(": ") for title in head], [], []
    for name, group in groupby(enumerate(parts, start=1), lambda item: item[1][0]):
        places = [place for place, _ in group]
        above.append(f"\\multicolumn{{{len(places)}}}{{c}}{{{name}}}")
        rules += [f"\\cmidrule(lr){{{places[0]}-{places[-1]}}}"] if name else []
    return [_row(above), " ".join(rules), _row(part[2] for part in parts)]
