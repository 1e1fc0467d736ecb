"""Reads the header and the cells of a CSV or Parquet file."""

import contextlib
import csv
import gzip
import itertools
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from sotarl.common.datasets.names import PARQUET_SUFFIXES
from sotarl.common.errors import UserError
from sotarl.common.free_memory import free_host_memory, gigabytes

DELIMITERS = ",;\t|"
FIRST_LINES = 30
MAX_LINE_LENGTH = 2**22
CELLS_AT_ONCE = 2**20


class Header(NamedTuple):
    names: list[str]
    line: int = 0  # Counted from 0.
    delimiter: str = ","


class Cells(NamedTuple):
    # Its index holds the row numbers that messages give.
    frame: pd.DataFrame
    # The places of the rows that are not blank.
    rows: np.ndarray


class CsvFile:
    counting = "the first line is row 1"

    def __init__(self, path: Path) -> None:
        self.path = path
        with _explaining_csv_errors(), self._open() as stream:
            lines = itertools.islice(iter(lambda: stream.readline(MAX_LINE_LENGTH), ""), FIRST_LINES)
            split_lines = [_split(line, number) for number, line in enumerate(lines)]
        # The first of these is the header. The others show whether a title stands above the real one.
        self.headers = [header for header in split_lines if any(header.names)]
        if not self.headers:
            raise UserError("it is empty. Save a header, and then one row for each step.")

    def read(self, wanted: list[str], as_text: list[str]) -> Cells:
        """All columns are parsed, as pandas would otherwise not notice a row with too many cells."""
        names, line, delimiter = self.headers[0]
        _check_memory(self.path.stat().st_size)
        with _explaining_csv_errors(), warnings.catch_warnings():
            warnings.simplefilter("error", pd.errors.ParserWarning)
            warnings.simplefilter("ignore", pd.errors.DtypeWarning)
            reader = pd.read_csv(
                self.path,
                sep=delimiter,
                encoding="utf-8-sig",
                skiprows=line + 1,
                names=range(len(names)),
                index_col=False,
                dtype={names.index(name): str for name in as_text},
                skipinitialspace=True,
                skip_blank_lines=False,  # So that rows keep their numbers.
                keep_default_na=False,  # "None" and "NA" may be labels or ids.
                na_values=[""],
                chunksize=max(1, CELLS_AT_ONCE // len(names)),
            )
            with reader:
                frame = pd.concat(map(_in_float32, reader), ignore_index=True)
        frame.index += line + 2
        frame.columns = pd.Index(names)
        self._check_none_is_short(frame.iloc[:, -1].isna() & frame[wanted].notna().all(axis=1))
        return Cells(frame, np.flatnonzero(frame.notna().any(axis=1)))

    def _open(self) -> IO[str]:
        open_text: Any = gzip.open if self.path.suffix.lower() == ".gz" else open
        return open_text(self.path, "rt", encoding="utf-8-sig")

    def _check_none_is_short(self, is_suspect: pd.Series) -> None:
        """Pandas pads a short row at its end, so the cells after a lost one land in the wrong columns."""
        if not is_suspect.any():
            return
        with _explaining_csv_errors(), self._open() as stream:
            lines = csv.reader(stream, delimiter=self.headers[0].delimiter, skipinitialspace=True)
            lengths = pd.Series([0, *map(len, lines)]).reindex(is_suspect.index)
        is_short = is_suspect & (lengths < lengths.median())
        if is_short.any():
            raise UserError(
                f"row {is_short.idxmax()} ({self.counting}) has fewer cells than the others. Give it one for "
                "each column."
            )


class ParquetFile:
    counting = "rows count from 0"

    def __init__(self, path: Path) -> None:
        self.dataset = pq.ParquetDataset(path)
        self.headers = [Header(self.dataset.schema.names)]

    def read(self, wanted: list[str], as_text: list[str]) -> Cells:
        rows = sum(fragment.metadata.num_rows for fragment in self.dataset.fragments)
        _check_memory(16 * rows * len(wanted))
        columns = []
        for name in wanted:  # One at a time, as Arrow keeps the memory that it has used.
            # Without pandas' metadata, an index is a column like any other.
            column = self.dataset.read([name]).to_pandas(ignore_metadata=True)
            columns.append(column if name in as_text else _in_float32(column))
        frame = pd.concat(columns, axis=1)
        return Cells(frame, np.arange(len(frame)))


def open_table(path: Path) -> CsvFile | ParquetFile:
    return ParquetFile(path) if path.suffix.lower() in PARQUET_SUFFIXES else CsvFile(path)


def _split(line: str, number: int) -> Header:
    """At the delimiter that gives the most cells."""
    line = line.removeprefix("#")  # As numpy.savetxt writes a header.
    cells = {each: next(csv.reader([line], delimiter=each, skipinitialspace=True), []) for each in DELIMITERS}
    delimiter = max(DELIMITERS, key=lambda each: len(cells[each]))
    return Header([cell.strip() for cell in cells[delimiter]], number, delimiter)


def _in_float32(chunk: pd.DataFrame) -> pd.DataFrame:
    """Halves the memory. A number that is too large becomes infinite, and is then refused."""
    with np.errstate(over="ignore"):
        return chunk.astype(dict.fromkeys(chunk.select_dtypes("float64").columns, np.float32))


def _check_memory(needed: int) -> None:
    free = free_host_memory()
    if needed > free:
        raise UserError(
            f"reading it needs at least {gigabytes(needed)} of memory, but {gigabytes(free)} is free. "
            "Use fewer rows or columns."
        )


@contextlib.contextmanager
def _explaining_csv_errors() -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError:
        raise UserError("its encoding is not UTF-8. Save it as CSV in UTF-8.") from None
    except (pd.errors.ParserError, pd.errors.ParserWarning, csv.Error) as error:
        detail = str(error).strip().rpartition("C error: ")[2]
        if isinstance(error, pd.errors.ParserWarning):
            detail = "the first rows have more cells than the header"
        raise UserError(
            f"its rows do not fit its header ({detail}). Give each column a name, write decimal points and "
            "not decimal commas, and put quotes around text that holds the delimiter."
        ) from None
