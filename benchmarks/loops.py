"""Builds a script's loop in this process, from the overrides that its command line takes."""

import contextlib
import logging
import sys
from collections.abc import Sequence
from typing import Any

from sotarl.common.config.validation import validate
from sotarl.common.run.assembly import assemble
from sotarl.common.run.data import with_dataset_resolved
from sotarl.scripts import Script
from sotarl.settings.compose import from_overrides

EAGER = ["compile.compile=false", "compile.cudagraphs=false"]
COMPILED = ["compile.compile=true", "compile.cudagraphs=false"]

logging.getLogger("torchrl").setLevel(logging.WARNING)  # It would write between the rows of a table.


def open_loop(script: str, overrides: Sequence[str], cleanup: contextlib.ExitStack) -> Any:
    agent_type = Script(script).load()
    config = from_overrides(Script(script), overrides)
    with contextlib.redirect_stdout(sys.stderr):  # The table has stdout to itself.
        cfg = with_dataset_resolved(agent_type, validate(agent_type.config_type, config))
        cfg = cfg.model_copy(update={"budget": "smoke"})  # Allows example data, and changes no size.
        return assemble(agent_type, cfg, cleanup).loop
