"""`sotarl train auto`: from the typed words to the search's keys."""

import re
import shlex
import sys
from typing import Any

from sotarl.auto.search import search
from sotarl.auto.task import Task
from sotarl.cli.arguments import rejoined
from sotarl.common.compile.machine import keep_freed_memory
from sotarl.common.config.keys import dotted
from sotarl.common.errors import UserError
from sotarl.common.run.signals import Interrupted
from sotarl.jobs import folder_of_run
from sotarl.scripts import SCRIPTS, Script
from sotarl.settings.overrides import for_hydra, parse


def main(words: list[str], trust: bool, start: float) -> None:
    typed: dict[str, Any] = {}
    for word in rejoined([word for word in words if word != "--trust"]):
        typed |= dotted(_read(word))
    folder = folder_of_run("auto", typed.pop("hydra.run.dir", None), typed.get("resume"))
    keep_freed_memory()
    try:
        task = Task(typed, shlex.join([sys.argv[0], "train", "auto", *words]))
        search(task, folder, start, trust or "--trust" in words)
    except Interrupted as stop:
        raise SystemExit(128 + stop.signal) from None


def _read(word: str) -> dict[str, Any]:
    """As the first script that has the key would read it."""
    refusals = []
    # It launches no Hydra job, so nothing would read Hydra's other keys, or resolve the folder's name.
    is_hydras = re.match(r"[-~]|\+*hydra(?!\.run\.dir=[^$]*$)", word)
    for name in () if is_hydras else ("ppo", *SCRIPTS):
        try:
            override = parse(for_hydra(word, Script(name).config_type, ()))
        except UserError as error:
            refusals.append(error)
            continue
        if override is not None and not override.is_sweep_override():
            return {override.key_or_group: override.value()}
        break
    else:
        if refusals:
            raise refusals[0]
    raise UserError(f"auto cannot use '{word}'. It is one run, and takes key=value with one plain value.")
