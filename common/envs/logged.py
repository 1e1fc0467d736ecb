"""The values that a simulator logs in `info["log"]` and `info["episode"]`, summed on their own device."""

import re
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
import torch


class LoggedValues:
    def __init__(self) -> None:
        # For each name: the sum of its finite values, and their number.
        self.totals: dict[str, tuple[Any, Any]] = {}

    def add(self, info: Mapping[str, Any]) -> None:
        for group in (info.get("episode"), info.get("log")):
            for name, value in group.items() if isinstance(group, Mapping) else ():
                if isinstance(value, torch.Tensor | np.ndarray | Real):
                    values = torch.as_tensor(value).float()
                    finite = values.isfinite()  # A mean over no episodes is NaN.
                    total, count = self.totals.get(name, (0, 0))
                    self.totals[name] = total + values.nan_to_num(0, 0, 0).sum(), count + finite.sum()

    def pop_means(self) -> dict[str, float]:
        """Since the last call. A logger may make a path of a name, so only its words are kept."""
        totals, self.totals = self.totals, {}
        return {
            "/".join(["env", *re.findall(r"\w[\w .-]*", str(name))]): float(total / count)
            for name, (total, count) in totals.items()
            if count
        }
