"""A CSV or Parquet table, with one row a step. `reader` joins the other modules here."""

from pathlib import Path

from sotarl.common.config.columns import ColumnsConfig
from sotarl.common.datasets.dataset import Dataset
from sotarl.common.datasets.request import Request

NAME = "a CSV or Parquet table"
COLUMN_KEYS = ColumnsConfig.model_fields.keys() - {"subset"}
CSV_SUFFIXES = (".csv", ".tsv", ".txt", ".csv.gz", ".tsv.gz")
PARQUET_SUFFIXES = (".parquet", ".pq")


def claims(path: Path) -> bool:
    """A Parquet table may be a folder of parts."""
    name = path.name.lower()
    return name.endswith(PARQUET_SUFFIXES) or (name.endswith(CSV_SUFFIXES) and path.is_file())


def read(path: Path, request: Request) -> Dataset:
    from sotarl.common.datasets.formats.table import files, reader  # Other data skips pandas.

    if path.suffix.lower() in PARQUET_SUFFIXES:
        return reader.read_table(files.ParquetFile(path, parts_by_number=request.checks_meaning), request)
    return reader.read_table(files.CsvFile(path), request)
