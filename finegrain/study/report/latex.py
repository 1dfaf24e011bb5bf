"""A table as LaTeX that fits an article's text, and needs no package but booktabs."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import groupby

_TEXT_WIDTH, _GAP, _WIDEST_CELL, _WIDEST_HEADING = 345, 6, 84, 54
"""In points, at the size `\\small`."""
_WIDTHS = {3.7: "iljftr.,:;'![]() ", 9.6: "MWmw%@&#—", 7.4: "+−<>=_"}
_GREEK = re.compile(r"GREEK (SMALL|CAPITAL) LETTER (?:FINAL )?(\w+)")
_LIKE_LATIN = dict(zip("ΑΒΕΖΗΙΚΜΝΟΡΤΧο", "ABEZHIKMNOPTXo", strict=True))
_ESCAPES = {character: f"\\{character}" for character in "&%$#_{}"} | {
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
    "‡": r"\ddag{}",
    "−": "$-$",
    "≤": r"$\le$",
    "≥": r"$\ge$",
    "\n": " ",
}


def latex_table(lines: list[list[str]], note: str, bold: frozenset[tuple[int, int]], names: int) -> str:
    """Columns that do not fit go on in another tabular, beside the first `names`, which name the rows.

    With `bold` cells, a heading `set: metric` takes two rows.
    """
    head, *body = lines
    above, titles = zip(*(title.rpartition(": ")[::2] if bold else ("", title) for title in head), strict=True)
    widths = [
        max(
            min(_width(title), _WIDEST_HEADING),
            *(min(_width(part), _WIDEST_CELL) for row in body for part in _value_and_interval(row[column])),
        )
        for column, title in enumerate(titles)
    ]
    cells = [[_cell(text, width) for text, width in zip(row, widths, strict=True)] for row in (titles, *body)]
    for row, column in bold:
        cells[row + 1][column] = f"\\textbf{{{cells[row + 1][column]}}}"
    tabulars = []
    for columns in _parts(widths, above, names):
        top, *rows = (_row(row[column] for column in columns) for row in cells)
        alignment = "".join("c" if bold and column >= names else "l" for column in columns)
        headings = _set_headings([(above[column], widths[column]) for column in columns]) if bold else []
        start = f"\\noindent\\begin{{tabular}}{{{alignment}}}"
        tabulars += [
            start,
            r"\toprule",
            *headings,
            top,
            r"\midrule",
            *rows,
            r"\bottomrule",
            r"\end{tabular}\par\medskip",
        ]
    comment = "% Needs \\usepackage{booktabs}. " + " ".join(note.split())
    return "\n".join([comment, rf"{{\small\setlength{{\tabcolsep}}{{{_GAP // 2}pt}}", *tabulars, "}", ""])


def _parts(widths: Sequence[float], above: Sequence[str], names: int) -> list[list[int]]:
    """The columns of one set stay together."""
    parts = [list(range(names))]
    for _, together in groupby(range(names, len(widths)), lambda column: above[column] or column):
        columns = list(together)
        if parts[-1][names:] and sum(widths[column] + _GAP for column in parts[-1] + columns) > _TEXT_WIDTH:
            parts.append(list(range(names)))
        parts[-1] += columns
    return parts


def _set_headings(columns: Sequence[tuple[str, float]]) -> list[str]:
    cells, rules, start = [], [], 1
    for name, together in groupby(columns, lambda column: column[0]):
        widths = [width for _, width in together]
        cells.append(f"\\multicolumn{{{len(widths)}}}{{c}}{{{_cell(name, sum(widths))}}}")
        rules += [f"\\cmidrule(lr){{{start}-{start + len(widths) - 1}}}"] if name else []
        start += len(widths)
    return [_row(cells), " ".join(rules)]


def _row(cells: Iterable[str]) -> str:
    return " & ".join(cells) + r" \\"


def _value_and_interval(text: str) -> list[str]:
    return re.split(r"(?<=[\d%]) (?=\[)", text, maxsplit=1)


def _cell(text: str, width: float) -> str:
    """An interval goes below its value. Text that is too long is broken, inside a word if need be."""
    parts = _value_and_interval(text)
    if not parts[1:] and _width(text) <= width:
        return _escaped(text)
    lines = (" ".join(_breakable(word, width) for word in part.split()) for part in parts)
    return f"\\parbox[t]{{{width:.0f}pt}}{{\\raggedright " + r"\\".join(lines) + r"\strut}"


def _breakable(word: str, width: float) -> str:
    pieces = [word] if _width(word) <= width else re.findall(r"[^/_-]{1,4}[/_-]?|.", word)
    return r"\allowbreak{}".join(map(_escaped, pieces))


def _width(text: str) -> float:
    """A little over its width in Computer Modern."""
    return sum(
        next((width for width, own in _WIDTHS.items() if letter in own), 7.3 if letter.isupper() else 5.2)
        for letter in text
    )


def _escaped(text: str) -> str:
    return "".join(_ESCAPES.get(letter) or _greek(letter) or letter for letter in text)


def _greek(letter: str) -> str | None:
    """pdflatex has Greek letters only in formulas, and without accents."""
    plain = unicodedata.normalize("NFD", letter)[0]
    if plain in _LIKE_LATIN or not (match := _GREEK.fullmatch(unicodedata.name(plain, ""))):
        return _LIKE_LATIN.get(plain)
    name = match[2].lower().replace("lamda", "lambda")
    return f"$\\{name if match[1] == 'SMALL' else name.capitalize()}$"
