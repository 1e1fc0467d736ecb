"""Finds the columns of a table that tell the time, and reads them as numbers."""

import contextlib
import re
import warnings
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

TIME_OF_DAY = re.compile(r"(?i)\d\d?:\d\d(:\d\d([.,]\d+)?)?\s*([ap]m)?")
DATE = re.compile(
    r"(?i)\d([-/.])\d\d?\1\d\d|\d:\d\d|^\d{4}-\d\d$|\d[- ][a-z]{3,9}[- ]\d\d|[a-z] \d\d?, \d{4}"
)
# As in a file's name: 20260403_220000, or 2026-04-03_22-00-00.
STAMP = re.compile(r"\D*20\d\d(\D?\d\d){4}(\D?\d\d|\D*$)")
# Seconds since 1970, for the years 2001 to 2065.
EPOCH_SECONDS = (1e9, 3e9)


class Times(NamedTuple):
    kind: Literal["number", "epoch", "date", "time of day"]
    # Each way to read the cells, as 03/04 is in March or in April. A cell that is no time is NaN.
    readings: list[np.ndarray]


def times_in(cells: pd.Series) -> Times | None:
    """None unless most cells are numbers, dates or times."""
    if cells.dtype.kind in "mM":
        return Times("date", [(cells - cells.min()).dt.total_seconds().to_numpy(np.float64)])
    filled = cells.dropna()
    if filled.empty or cells.dtype.kind == "b":
        return None
    first = str(filled.iloc[0]).strip()
    if DATE.search(first) and (dates := _dates(cells.astype(str).str.strip(), first)):
        return dates
    if cells.dtype.kind != "f" and STAMP.match(first):
        digits = cells.astype(str).str.replace(r"\D", "", regex=True).str.ljust(15, "0")
        return _dates(digits.str[:8] + "T" + digits.str[8:14] + "." + digits.str[14:], "2000-01-01")
    if cells.dtype.kind not in "iuf":
        if not re.fullmatch(r"[-+\d.,e]+", first):
            return None
        cells = pd.to_numeric(cells.astype(str).str.replace(",", "."), errors="coerce")
    if cells.isna().mean() > 0.5:
        return None
    low, high = EPOCH_SECONDS
    is_epoch = any(low * unit < cells.min() and cells.max() < high * unit for unit in (1, 1e3, 1e6, 1e9))
    # Counted from the earliest, as float64 cannot tell nanoseconds since 1970 apart.
    numbers = (cells - cells.min() if is_epoch else cells).to_numpy(np.float64, na_value=np.nan)
    return Times("epoch" if is_epoch else "number", [np.where(np.isfinite(numbers), numbers, np.nan)])


def _dates(texts: pd.Series, first: str) -> Times | None:
    day = "2000-01-01 " if TIME_OF_DAY.fullmatch(first) else ""
    texts = day + texts
    is_iso = re.match(r"\d{4}-\d\d-\d\d(?!.*[a-zA-Z]{2})", day + first)
    # A number above 12 is no month.
    largest = texts.str.extract(r"^(\d\d?)[-/.](\d+)").astype(float).max() if not is_iso else [np.nan] * 2
    readings = []
    for day_first in [each for each in (False, True) if largest[int(each)] <= 12] or [False]:
        with warnings.catch_warnings(action="ignore"), contextlib.suppress(ValueError, OverflowError):
            form = "ISO8601" if is_iso else guess_datetime_format(day + first, day_first) or "mixed"
            times = pd.to_datetime(texts, format=form, dayfirst=day_first, errors="coerce", utc=True)
            if times.isna().mean() <= 0.5:
                readings.append((times - times.min()).dt.total_seconds().to_numpy(np.float64))
    return Times("time of day" if day else "date", readings) if readings else None
