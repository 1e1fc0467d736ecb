"""Turns a table's cells into numbers, flags, ids and labels, and names the first cell that is none."""

import re
import unicodedata
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from sotarl.common.datasets.formats.table.printed import PRINTED, printed_vector
from sotarl.common.errors import UserError

TRUTH_VALUES = {"true": "1", "false": "0"}
FLAG_WORDS = TRUTH_VALUES | {"yes": "1", "no": "0"}
# Also as people show a number: with a decimal comma, groups of digits, a currency sign or a percent.
LIKE_A_NUMBER = re.compile(r"(?i)\W*(\d[\d.,'\s]*(e[-+]?\d+)?|nan|inf)\W*")
# As in 5mg or USD 12, but not in a name such as item_12, SKU-12 or e4.
HAS_A_NUMBER = re.compile(r"(?<!\w)(?<!\w-)\d|\d\.\d")
# A few texts with a number are choices, such as doses. Many, or all with one unit, are measurements.
MOST_NUMBERED_LABELS = 20
WITH_A_COMMA = re.compile(r"(?i)\W*[\d.]*\d,\d[\d.,]*(e[-+]?\d+)?")


@dataclass(frozen=True)
class TableColumn:
    # Named after the column. Its index holds the row numbers for messages, and names how they count.
    cells: pd.Series

    def place(self, position: int) -> str:
        return f"row {self.cells.index[position]} ({self.cells.index.name})"

    def refuse(self, bad: Any, why: str) -> None:
        """Names the first cell that is `bad`, if any is."""
        if not np.any(bad):
            return
        position = int(np.argmax(bad))
        cell = self.cells.iloc[position]
        where = f"column '{self.cells.name}', {self.place(position)},"
        if np.ndim(cell) == 0 and (pd.isna(cell) or not str(cell).strip()):
            raise UserError(f"{where} is empty. Fill it in, or drop that episode.")
        if str(cell).strip() == self.cells.name:
            why = "so the header is repeated there. Remove that row."
        elif isinstance(cell, str) and PRINTED.fullmatch(cell) and "..." in cell:
            why = "a vector that was printed with values left out. Save it with .tolist(), or as Parquet."
        elif isinstance(cell, str) and WITH_A_COMMA.fullmatch(cell.strip()) and printed_vector(cell) is None:
            why = "with a decimal comma or a thousands separator. Save numbers as 1234.5, with a point."
        raise UserError(f"{where} has {str(cell)[:60]!r}, {why}")

    def numbers(
        self,
        dtype: type = np.float32,
        words: dict[str, str] = TRUTH_VALUES,
        advice: str = "Fix it, or choose other columns with replay_buffer.columns.",
    ) -> np.ndarray:
        """[rows, width]. The width is 1, unless each cell holds a vector."""
        parsed = self._vectors() if self._holds_vectors else self._scalars(words)[:, None]
        self.refuse(np.isnan(parsed).any(1), f"which is not a number. {advice}")
        too_large = (abs(parsed) > np.finfo(np.float32).max).any(1)
        self.refuse(too_large, "which is not a finite float32. Fix it, or drop that episode.")
        return parsed.astype(dtype, copy=False)

    def flags(self) -> np.ndarray:
        values = self.numbers(words=FLAG_WORDS)
        self.refuse(((values != 0) & (values != 1)).any(1), "which is not a flag. Save 0, 1, true or false.")
        return values

    def distinct(self) -> tuple[np.ndarray, list[str]]:
        """Each cell's place among the distinct texts, and those in the order that they first appear."""
        if isinstance(self.cells.iloc[0], np.ndarray):
            raise UserError(f"column '{self.cells.name}' holds vectors. Save one id or label in each cell.")
        codes, cells = pd.factorize(self.cells)
        self.refuse(codes < 0, "")
        stripped = [unicodedata.normalize("NFC", " ".join(str(cell).split())) for cell in cells]
        text_codes, texts = pd.factorize(np.array(stripped, object))
        codes = text_codes[codes]
        self.refuse((texts == "")[codes], "")
        return codes, list(texts)

    def matches(self, pattern: str) -> Any:
        """The cells that are text of this form."""
        if self.cells.dtype.kind != "O" or isinstance(self.cells.iloc[0], np.ndarray):
            return False
        texts = [cell for cell in self.cells.dropna().unique() if re.fullmatch(pattern, str(cell).strip())]
        return self.cells.isin(texts)

    def has_any_of(self, labels: Collection[str]) -> bool:
        return not isinstance(self.cells.iloc[0], np.ndarray) and bool({*self.distinct()[1]} & {*labels})

    @property
    def holds_labels(self) -> bool:
        """Whether it is text with no number, and few texts that hold one. Any other is a faulty number."""
        if not self._holds_text:
            return False
        texts = {str(cell).strip().lower() for cell in self.cells.dropna().unique()}
        if texts <= TRUTH_VALUES.keys() or any(map(LIKE_A_NUMBER.fullmatch, texts)):
            return False
        units = {re.sub(r"^[-+]?[\d.,]+", "0", text) for text in texts}
        few = 0 if len(units) == 1 < len(texts) else np.clip(len(self.cells) // 2, 3, MOST_NUMBERED_LABELS)
        return bool(sum(bool(HAS_A_NUMBER.search(text)) for text in texts) <= few)

    @property
    def numbers_among_labels(self) -> Any:
        """The cells that look like numbers, if most do not."""
        if not self._holds_text:
            return False
        is_number = self.matches(f"{LIKE_A_NUMBER.pattern}|true|false") | self.cells.isna()
        return is_number.mean() < 0.5 and is_number

    @property
    def _holds_text(self) -> bool:
        return not self._holds_vectors and self.cells.infer_objects().dtype.kind not in "biuf"

    @property
    def _holds_vectors(self) -> bool:
        first = self.cells.iloc[0]
        is_cut = isinstance(first, str) and bool(PRINTED.fullmatch(first)) and "..." in first
        return isinstance(first, np.ndarray) or is_cut or printed_vector(first) is not None

    def _scalars(self, words: dict[str, str]) -> np.ndarray:
        cells = self.cells.infer_objects()
        if cells.dtype.kind not in "biuf":
            texts = cells.astype(str).str.strip().str.lower().str.replace("\N{MINUS SIGN}", "-")
            cells = pd.to_numeric(texts.replace(words), errors="coerce")
        return cells.to_numpy(np.float64, na_value=np.nan)

    def _vectors(self) -> np.ndarray:
        vectors = [cell if isinstance(cell, np.ndarray) else printed_vector(cell) for cell in self.cells]
        width = 0 if vectors[0] is None else len(vectors[0])
        misfits = [
            each is None or each.shape != (width,) or each.dtype.kind not in "biuf" for each in vectors
        ]
        self.refuse(misfits, f"but each cell must hold {width} numbers, as many as the first.")
        return np.array(vectors)
