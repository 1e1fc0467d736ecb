"""Converts the state of running episodes that an earlier release stored in a checkpoint."""

from typing import Any


def migrate_env_state(state: dict[str, Any]) -> dict[str, Any]:
    """Only the layouts of vector envs and of EnvPool have changed."""
    batch = state.get("vector", {})
    if "resets" in batch:
        return _pool_as_episodes(batch)
    snapshot = batch.get("snapshot", {})
    if "arrays" not in snapshot:
        return state
    # The rows that were idle were a part of the progress, and are now the backend's.
    progress = dict(snapshot["progress"][1])
    backend = {name: snapshot[name] for name in ("arrays", "generator")}
    backend |= {name: progress[name] for name in ("resetting", "waiting")}
    snapshot = {"own_state": snapshot["own_state"], "backend": backend, "progress": snapshot["progress"]}
    return state | {"vector": batch | {"snapshot": snapshot}}


def _pool_as_episodes(pool: dict[str, Any]) -> dict[str, Any]:
    actions = pool["actions"].numpy(force=True)  # [steps, envs, size], up to the last step of all.
    return {
        str(row): {
            "first_episode": pool["first_episode"],
            "episode": pool["first_episode"] + pool["resets"][row],
            "length": length,
            "reward": pool["scores"][row],
            "actions": actions[len(actions) - length :, row].tobytes().hex(),
        }
        for row, length in enumerate(pool["lengths"])
    }
