"""Reads the header and the cells of a CSV or Parquet file."""

import contextlib
import csv
import gzip
import itertools
import re
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from sotarl.common.errors import UserError
from sotarl.common.free_memory import require_host_memory

DELIMITERS = ",;\t|"
FIRST_LINES = 30
MAX_LINE_LENGTH = 2**22
CELLS_AT_ONCE = 2**20
# The whole of each table that `sotarl.train` is now running on, by the file that holds its used columns.
GIVEN_TABLES: dict[Path, pa.Table] = {}


class Header(NamedTuple):
    names: list[str]
    line: int = 0  # Counted from 0.
    delimiter: str = ","


class Cells(NamedTuple):
    # Its index holds the row numbers that messages give, and is named after how they count.
    frame: pd.DataFrame
    # The columns that were not asked for. They may show that the rows are out of order.
    others: Iterable[pd.Series]
    # For a folder, each file's count of rows.
    parts: dict[str, int]


class CsvFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        with _explaining_csv_errors(), self._open() as stream:
            lines = itertools.islice(iter(lambda: stream.readline(MAX_LINE_LENGTH), ""), FIRST_LINES)
            split_lines = [_split(line, number) for number, line in enumerate(lines)]
        # The first of these is the header. The others show whether a title stands above the real one.
        self.headers = [header for header in split_lines if any(header.names)]
        if not self.headers:
            raise UserError("it is empty. Save a header, and then one row for each step.")

    def read(self, wanted: list[str], rounded: list[str], as_text: list[str]) -> Cells:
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
                places = [names.index(name) for name in rounded]
                frame = pd.concat((_in_float32(chunk, places) for chunk in reader), ignore_index=True)
        frame.index = (frame.index + line + 2).rename("the first line is row 1")
        frame.columns = pd.Index(names)
        frame = frame.dropna(how="all")
        self._check_none_is_short(frame.iloc[:, -1].isna() & frame[wanted].notna().all(axis=1))
        others = [cells.copy() for name, cells in frame.items() if name not in wanted]
        return Cells(frame, others, {})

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
                f"row {is_short.idxmax()} ({is_suspect.index.name}) has fewer cells than the others. Give it "
                "one for each column."
            )


class ParquetFile:
    def __init__(self, path: Path, parts_by_number: bool) -> None:
        self.parts: dict[str, int] = {}
        if path in GIVEN_TABLES:
            self.dataset = ds.dataset(GIVEN_TABLES[path])
        else:
            found = pq.ParquetDataset(path)
            files = sorted(found.fragments, key=_numbers_in_order) if parts_by_number else found.fragments
            self.parts = {file.path: file.metadata.num_rows for file in files}
            self.dataset = ds.FileSystemDataset(files, found.schema, ds.ParquetFileFormat(), found.filesystem)
        self.headers = [Header(self.dataset.schema.names)]

    def read(self, wanted: list[str], rounded: list[str], as_text: list[str]) -> Cells:
        _check_memory(16 * self.dataset.count_rows() * len(wanted))
        frame = pd.concat([_in_float32(self._column(name), rounded) for name in wanted], axis=1)
        names = self.dataset.schema.names
        plain = [field.name for field in self.dataset.schema if not field.type.num_fields]
        others = (self._column(name)[name] for name in plain if name not in wanted and names.count(name) == 1)
        return Cells(frame, others, self.parts)

    def _column(self, name: str) -> pd.DataFrame:
        """One at a time, as Arrow keeps the memory that it has used."""
        # Without pandas' metadata, an index is a column like any other.
        return self.dataset.to_table([name]).to_pandas(ignore_metadata=True).rename_axis("rows count from 0")


def _numbers_in_order(file: ds.Fragment) -> list[str | int]:
    """A key that sorts part-2 before part-10, in the names of folders too."""
    return [int(piece) if index % 2 else piece for index, piece in enumerate(re.split(r"(\d+)", file.path))]


def _split(line: str, number: int) -> Header:
    """At the delimiter that gives the most cells."""
    line = line.removeprefix("#")  # As numpy.savetxt writes a header.
    cells = {each: next(csv.reader([line], delimiter=each, skipinitialspace=True), []) for each in DELIMITERS}
    delimiter = max(DELIMITERS, key=lambda each: len(cells[each]))
    return Header([cell.strip() for cell in cells[delimiter]], number, delimiter)


def _in_float32(chunk: pd.DataFrame, columns: list[Any]) -> pd.DataFrame:
    """Halves the memory. A number that is too large becomes infinite, and is then refused."""
    with np.errstate(over="ignore"):
        return chunk.astype(
            dict.fromkeys(chunk.select_dtypes("float64").columns.intersection(columns), np.float32)
        )


def _check_memory(needed: int) -> None:
    require_host_memory(needed, "reading it needs at least", "Use fewer rows or columns.")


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
