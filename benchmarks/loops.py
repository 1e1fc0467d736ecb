"""Builds a script's loop in this process, from the overrides that its command line takes."""

import contextlib
import logging
import sys
from collections.abc import Sequence
from typing import Any

import hydra

from sotarl.common.config.validation import validate
from sotarl.common.run.assembly import assemble
from sotarl.common.run.data import with_dataset_resolved
from sotarl.scripts import Script
from sotarl.settings.overrides import resolve
from sotarl.settings.presets import root_config

EAGER = ["compile.compile=false", "compile.cudagraphs=false"]
COMPILED = ["compile.compile=true", "compile.cudagraphs=false"]

logging.getLogger("torchrl").setLevel(logging.WARNING)  # It would write between the rows of a table.


def open_loop(script: str, overrides: Sequence[str], cleanup: contextlib.ExitStack) -> Any:
    agent_type = Script(script).load()
    with hydra.initialize_config_module("sotarl.configs", version_base="1.3"):
        config = resolve(hydra.compose(root_config(script, [*overrides]), [*overrides]), {})
    with contextlib.redirect_stdout(sys.stderr):  # The table has stdout to itself.
        cfg = with_dataset_resolved(agent_type, validate(agent_type.config_type, config))
        return assemble(agent_type, cfg, cleanup).loop
