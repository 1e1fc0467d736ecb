"""Translates the keys of TorchRL's scripts. The tables are in common/config/spellings.py."""

import math
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

from sotarl.common.config import Config
from sotarl.common.config.keys import dotted, get_key, remove_key, set_key
from sotarl.common.config.spellings import CONVERSIONS, IGNORED, IGNORED_OFFLINE, our_spelling
from sotarl.common.config.validation import keys_of
from sotarl.common.errors import UserError
from sotarl.settings.values import NULL_WORDS

# A run has one device. These give way to a key that names the networks' device.
COLLECTING_DEVICES = ("collector.device", "env.device")


def is_torchrl_key(key: str, config_type: type[Config]) -> bool:
    keys = keys_of(config_type)
    if key in keys:
        return False
    is_ignored = key in IGNORED or (key in IGNORED_OFFLINE and not config_type.collects)
    return is_ignored or our_spelling(key, keys) is not None


def our_names(keys: Iterable[str], config_type: type[Config]) -> set[str]:
    known = keys_of(config_type)
    return {our_spelling(key, known) or key for key in keys}


class Translation:
    """Of one config, in two steps.

    `rename` comes before `${...}` is resolved, as other keys may follow the renamed ones. `convert` comes
    last, as a converted value may depend on a key that the run inherits.
    """

    def __init__(self, config_type: type[Config], values: dict[str, Any], typed: set[str]) -> None:
        self.config_type = config_type
        self.known = keys_of(config_type)
        self.typed = typed
        self.theirs = {
            key: value for key, value in dotted(values).items() if is_torchrl_key(key, config_type)
        }
        self.ignored = [key for key in self.theirs if our_spelling(key, self.known) is None]
        # Our key, to the key of theirs that set it and the value that it got.
        self.translated: dict[str, tuple[str, Any]] = {}
        self.notes: list[str] = []

        # On their own, these are more likely a mistake about the budget than a line from TorchRL.
        if self.theirs and all(key in IGNORED_OFFLINE for key in self.theirs):
            raise UserError(
                f"Unknown key '{self.ignored[0]}'. This script learns from a dataset, and collects nothing. "
                f"Its budget is {config_type.budget_key}."
            )

    def rename(self, values: dict[str, Any]) -> None:
        for key in self.theirs:
            remove_key(values, key)
        for key in self._by_rank():
            if key not in CONVERSIONS:
                self._set(values, key, self.theirs[key])

    def convert(self, config: dict[str, Any]) -> None:
        # In the table's order, as a later conversion may use an earlier one's result.
        for key in sorted(set(self._by_rank()) & CONVERSIONS.keys(), key=self._conversion_order):
            value = self.theirs[key]
            try:
                converted = CONVERSIONS[key].function(value, dotted(config))
            except (TypeError, ValueError, ArithmeticError):
                raise UserError(
                    f"{key}={value} cannot be translated. It is TorchRL's spelling of "
                    f"{our_spelling(key, self.known)}, which takes {CONVERSIONS[key].meaning}."
                ) from None
            self._set(config, key, converted)
        if self.translated:
            self._fit_envs_to_batch(config)

    def announce(self) -> None:
        pairs = [f"{key} as {ours}={_shown(value)}" for ours, (key, value) in self.translated.items()]
        if pairs:
            tqdm.write(" ".join([f"Translated TorchRL's spellings: {', '.join(pairs)}.", *self.notes]))
        if self.ignored:
            is_offline = any(key in IGNORED_OFFLINE for key in self.ignored)
            budget = f" The budget is {self.config_type.budget_key}." if is_offline else ""
            tqdm.write(
                f"Ignored these keys of TorchRL's, which have no effect here: "
                f"{', '.join(self.ignored)}.{budget}"
            )

    def _by_rank(self) -> list[str]:
        """Where several keys mean the same, the first of them wins."""
        keys = [key for key in self.theirs if key not in self.ignored]
        return sorted(
            keys, key=lambda key: (key not in self.typed, self._is_empty(key), key in COLLECTING_DEVICES)
        )

    def _conversion_order(self, key: str) -> tuple[bool, int]:
        return key not in self.typed, list(CONVERSIONS).index(key)

    def _is_empty(self, key: str) -> bool:
        return self.theirs[key] in (None, *NULL_WORDS)

    def _set(self, config: dict[str, Any], key: str, value: Any) -> None:
        ours = str(our_spelling(key, self.known))
        value = None if self._is_empty(key) else value
        if ours in self.typed:
            rival = ours
        elif ours in self.translated:
            rival = self.translated[ours][0]
        else:
            set_key(config, ours, value)
            self.translated[ours] = (key, value)
            return
        if get_key(config, ours) == value:
            return
        is_outranked = key not in self.typed and rival in self.typed
        if not (is_outranked or value is None or key in COLLECTING_DEVICES):
            raise UserError(f"{rival} and {key} both set {ours}, to different values. Keep one of them.")
        self.ignored.append(key)

    def _fit_envs_to_batch(self, config: dict[str, Any]) -> None:
        """TorchRL's commands set the batch with their own script's number of envs in mind, not ours."""
        typed = our_names(self.typed, self.config_type)
        frames = get_key(config, "collector.frames_per_batch")
        envs = get_key(config, "collector.env_per_collector")
        if "collector.frames_per_batch" not in typed or "collector.env_per_collector" in typed:
            return
        if isinstance(frames, int) and isinstance(envs, int) and min(frames, envs) > 0 and frames % envs:
            fewer = math.gcd(frames, envs)
            set_key(config, "collector.env_per_collector", fewer)
            self.notes.append(
                f"collector.env_per_collector is {fewer}, to divide the batch of {frames} frames."
            )


def _shown(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:g}"
    return "null" if value is None else str(value)
