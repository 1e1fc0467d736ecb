"""Reads a vector that Python, NumPy or PyTorch printed as text."""

import re
from typing import Any

import numpy as np

# A list, a tuple, an array or a tensor. To a spreadsheet, (5) and (1,234.5) are negative numbers.
PRINTED = re.compile(r"(?s)\s*(?!\([\d.]*\d(,\d{3}[\d.]*)*\)\s*$)(array|tensor|np\.\w+)?[\[(].*[\])]\s*")
AROUND_NUMBERS = re.compile(r",\s*\w+=(\(.*?\)|[^,)]*)|(array|tensor|np\.\w+)\(|,(?=\s*[\])])|[\[\]()]")


def printed_vector(cell: Any) -> np.ndarray | None:
    """The numbers in a text such as [0.1 0.2] or tensor([1, 2]). None for any other cell."""
    if not isinstance(cell, str) or not PRINTED.fullmatch(cell):
        return None
    text = AROUND_NUMBERS.sub(" ", cell).lower().replace("true", "1").replace("false", "0")
    try:
        return np.array(text.split("," if "," in text else None), np.float64)
    except ValueError:
        return None
