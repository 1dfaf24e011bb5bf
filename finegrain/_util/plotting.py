"""The style of every figure: its sizes, colours and fonts, and how long names are broken."""

import re
import textwrap
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import matplotlib.style
from matplotlib import font_manager

COLUMN, PAGE = 3.5, 7.0
"""A paper's widths, in inches."""
NARROW = 5.5
GREY = "#6b6b6b"
_WIDTH: ContextVar[float | None] = ContextVar("width", default=None)
# Okabe and Ito's palette, then some of Paul Tol's: both are safe for colour-blind readers.
COLOURS = (
    "#000000",
    "#0072b2",
    "#e69f00",
    "#009e73",
    "#d55e00",
    "#cc79a7",
    "#56b4e9",
    "#882255",
    "#999933",
    "#332288",
    "#888888",
)
FORMATS: dict[str, dict[str, Any]] = {
    "png": {"dpi": 200},
    "svg": {"metadata": {"Date": None}},
    "pdf": {"metadata": {"CreationDate": None}},
}
_FALLBACK_FONTS = ("Noto Sans CJK JP", "PingFang SC", "Microsoft YaHei", "Arial Unicode MS")
_STYLE = {
    "font.size": 8,
    "axes.titlesize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e6e6e6",
    "grid.linewidth": 0.6,
    "legend.fontsize": 7,
    "legend.frameon": False,
    "lines.linewidth": 1.1,
    "lines.markersize": 3.5,
    "pdf.fonttype": 42,
    "svg.hashsalt": "finegrain",
    "text.parse_math": False,  # A class named $x$ is no formula.
}


@contextmanager
def paper_style(width: float | None) -> Iterator[None]:
    """`width` is that of every figure, if the user has chosen one."""
    installed = font_manager.get_font_names()
    fonts = {"font.family": ["DejaVu Sans", *(name for name in _FALLBACK_FONTS if name in installed)]}
    with matplotlib.style.context(["default", _STYLE | fonts]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        token = _WIDTH.set(width)
        try:
            yield
        finally:
            _WIDTH.reset(token)


def is_narrow() -> bool:
    return (chosen_width() or PAGE) < NARROW


def short(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit // 2 - 1]}…{text[-limit // 2 :]}"


class _NameWrapper(textwrap.TextWrapper):
    """A line may end after an underscore too, as many names of classes and scores hold no space."""

    wordsep_re = re.compile(r"(\s+|(?<=[_-]))")


def wrapped(text: str, width: int) -> str:
    return _NameWrapper(width).fill(short(text, max(120, 4 * width)))


def chosen_width() -> float | None:
    return _WIDTH.get()
