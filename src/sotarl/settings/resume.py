"""`resume=FOLDER`: the settings that a run saved, with the keys that are typed now."""

from pathlib import Path
from typing import Any

from sotarl.common.config.keys import get_key, set_key
from sotarl.common.config.validation import validate
from sotarl.common.config.yaml_files import read_yaml
from sotarl.common.errors import UserError
from sotarl.common.run.folder import check_same_script, read_summary
from sotarl.common.trust import require_trust
from sotarl.scripts import Script


def check_run_folder(folder: str) -> None:
    if not Path(folder, "config.yaml").is_file():
        raise UserError(f"resume={folder} is not a run folder. Give the folder that holds config.yaml.")


def saved_with_changes(
    script: Script, config: dict[str, Any], typed: set[str], trust: bool
) -> dict[str, Any]:
    """The run itself then refuses the changes that its saved state does not allow."""
    check_run_folder(str(config["resume"]))
    folder = Path(str(config["resume"]))
    if summary := read_summary(folder):
        check_same_script(folder, summary, script.name, script.variant)
    saved = read_yaml(folder / "config.yaml")
    try:
        validate(script.config_type, saved)
    except UserError as error:
        raise UserError(
            f"{folder / 'config.yaml'} is damaged. Restore it to resume this run.\n{error}"
        ) from None

    changed = typed | {"resume"}
    if "env.seed" in typed:
        changed.add("seed")
    if typed & {"device", "replay_buffer.device"}:
        saved["compile"]["cudagraphs"] = "auto"
    # `auto` repeats the saved choice where this machine can, and otherwise says why not.
    saved["compile"]["compile"] = "auto"
    absent = object()
    for key in sorted(changed):
        value = get_key(config, key, absent)
        if value is not absent:
            set_key(saved, key, value)
    require_trust(saved, f"The run {folder}", typed=typed, trusted=trust)
    return saved
