"""What is known about D4RL's own MuJoCo files. They are known by their names."""

import re
from pathlib import Path

# From Farama-Foundation/D4RL: the returns that a normalised score maps to 0 and 100.
REFERENCE_RETURNS = {
    "hopper": (-20.27, 3234.3),
    "halfcheetah": (-280.18, 12135.0),
    "walker2d": (1.63, 4592.3),
}
D4RL_FILE = re.compile(
    r"(?P<task>hopper|halfcheetah|walker2d)[-_]"
    r"(random|medium|expert|medium[-_](replay|expert)|full[-_]replay)-v[012]"
)


def reference_returns(path: Path) -> tuple[float, float] | None:
    return REFERENCE_RETURNS.get(_task(path))


def version_note(path: Path, env_name: str | None) -> str | None:
    """Of the three tasks, only Walker2d has other physics in Gymnasium's v5."""
    if _task(path) != "walker2d" or env_name is None or env_name.rpartition(":")[2] != "Walker2d-v5":
        return None
    return (
        "Walker2d-v5 is not the env that D4RL recorded in: its right foot has a friction of 1.9, not 0.9. "
        "For scores that compare with published ones, set env.name=Walker2d-v4."
    )


def _task(path: Path) -> str:
    match = D4RL_FILE.fullmatch(path.stem)
    return match["task"] if match else ""
