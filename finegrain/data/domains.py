"""Finding the day, site or camera that each picture comes from."""

import io
import re
import warnings
from collections.abc import Sequence
from contextlib import suppress

import pandas as pd
from PIL import ExifTags, Image

from finegrain._util.io import as_it_looks
from finegrain._util.parallel import in_threads
from finegrain._util.tables import Table, column_key
from finegrain.data.sources.base import Source

TAKEN = "time taken"
_UNITS = re.compile(
    r"(^|[\W_])(site|loca(tion|lity)|station|place|field|farm|plot|transect|cruise|survey|trip|dive|flight|camera|cam|device"
    r"|deployment|sensor|scanner|microscope|instrument|hospital|clinic|cent(er|re)|lab|batch|plate|slide|session|case|patient"
    r"|observer|photographer|operator|day|week|month|season|year|date|datetime|timestamp)s?(id|no|name)?($|[\W_\d])"
)
_TIMES = re.compile(r"date|timestamp|day")
_CLOCKS = re.compile(r"date|time|taken|captured")
_MOST_UNITS = 3
_SAMPLE = 20


def domain_columns(table: Table, taken: Sequence[str]) -> dict[str, list[str]]:
    """Find the columns of days, sites or cameras, with each row's value. Those in `taken` mean something else."""
    found = {}
    for header in table.header:
        words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", header).casefold()
        if _UNITS.search(words) and column_key(header) not in map(column_key, taken):
            cells = [row[column_key(header)] for _, row in table.rows]
            values = (_days(cells) if _TIMES.search(words) else None) or list(map(as_it_looks, cells))
            if _are_units(values):
                found[header] = values
    return dict(list(found.items())[:_MOST_UNITS])


def _days(cells: Sequence[str]) -> list[str] | None:
    """Each cell's day, however it is spelt. None if they are no dates."""
    plain = pd.Series([re.sub(r"^(\d{4}):(\d\d):", r"\1-\2-", cell) for cell in cells])
    if plain.str.fullmatch(r"\d{0,7}").all():
        return None
    with warnings.catch_warnings(action="ignore"):
        times = pd.to_datetime(plain.str.replace(r"[T ]\d\d?:\d\d.*", "", regex=True), format="mixed", errors="coerce")
    return times.dt.strftime("%Y-%m-%d").fillna("").tolist() if (times.notna() == (plain != "")).all() else None


def _are_units(values: Sequence[str]) -> bool:
    filled = list(filter(None, values))
    return len(filled) >= len(values) / 2 and 2 <= len(set(filled)) <= len(filled) / 2


def time_column(table: Table) -> list[str] | None:
    """Each row's time as ISO text, if a column gives the time of day."""
    for header in (header for header in table.header if _CLOCKS.search(header.casefold())):
        cells = pd.Series([re.sub(r"^(\d{4}):(\d\d):", r"\1-\2-", row[column_key(header)]) for _, row in table.rows])
        if cells.str.contains(r"\d[T ]\d\d?:\d\d").mean() > 0.5:
            with warnings.catch_warnings(action="ignore"):
                times = pd.to_datetime(cells, format="mixed", errors="coerce", utc=True)
            return times.dt.strftime("%Y-%m-%dT%H:%M:%S").fillna("").tolist()
    return None


def exif_times(source: Source, paths: Sequence[str]) -> list[str] | None:
    """When each picture was taken, as ISO text, if many of them say so."""

    def time(path: str) -> str:
        with suppress(Exception), Image.open(io.BytesIO(source.read(path))) as image:  # Metadata is often damaged.
            exif = image.getexif()
            taken = exif.get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.DateTimeOriginal) or exif[ExifTags.Base.DateTime]
            if match := re.match(r"([12]\d{3})\D(\d\d)\D(\d\d)\D?([\d:]*)", taken):
                return "{}-{}-{}T{}".format(*match.groups())
        return ""

    some, files = paths[:: max(1, len(paths) // _SAMPLE)], list(dict.fromkeys(paths))
    if sum(bool(time(path)) for path in some) < max(1, len(some) / 3):
        return None
    times = dict(zip(files, in_threads(time, files), strict=True))
    return [times[path] for path in paths]


def days_of(times: Sequence[str]) -> list[str] | None:
    days = [time[:10] for time in times]
    return days if _are_units(days) else None
