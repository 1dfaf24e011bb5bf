"""A table as CSV, Markdown and LaTeX. In each, a user's text stays text."""

import re
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from finegrain.files.tables import write_csv
from finegrain.runtime.atomic import write_text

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


@dataclass(frozen=True)
class Table:
    name: str
    title: str
    note: str
    shown: pd.DataFrame
    """Rounded, as text."""
    data: pd.DataFrame
    """In full precision, for the CSV."""

    def save(self, folder: Path, prefix: str) -> None:
        lines = [list(map(str, self.shown.columns)), *self.shown.astype(str).to_numpy().tolist()]
        write_csv(folder / f"{prefix}{self.name}.csv", self.data)
        write_text(folder / f"{prefix}{self.name}.md", _markdown(lines, self.note))
        write_text(folder / f"{prefix}{self.name}.tex", _latex(lines, self.note))


def _markdown(lines: list[list[str]], note: str) -> str:
    def escape(text: str) -> str:
        text = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;").replace("\n", " ")
        return re.sub(r"[\\`*_|$~]|\](?=[(\[])", lambda match: f"\\{match[0]}", text)

    head, *body = ("| " + " | ".join(map(escape, cells)) + " |" for cells in lines)
    return "\n".join([head, "|" + "---|" * len(lines[0]), *body, "", escape(note), ""])


def _latex(lines: list[list[str]], note: str) -> str:
    head, *body = (" & ".join(cell.translate(str.maketrans(_LATEX)) for cell in cells) + r" \\" for cells in lines)
    start = [
        "% Needs \\usepackage{booktabs}. " + " ".join(note.split()),
        f"\\begin{{tabular}}{{{'l' * len(lines[0])}}}",
    ]
    return "\n".join([*start, r"\toprule", head, r"\midrule", *body, r"\bottomrule", r"\end{tabular}", ""])
