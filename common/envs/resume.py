"""Brings running episodes back by playing their actions again. Pickling a simulator loses its state.

Playing them also shows whether the episodes depend on something that was not saved.
"""

import collections
import contextlib
from typing import Any

import numpy as np

from sotarl.common.envs.contract import is_standard
from sotarl.common.envs.info import read_values
from sotarl.common.envs.saved_state import SavedState, from_plain, to_plain
from sotarl.common.errors import UserError

# An episode restarts instead if it has more steps than this, or all of them more action values.
LONGEST_REPLAY = 1_000_000
MOST_ACTION_VALUES = 2**25
# Likewise, if more resets than this would have to be repeated.
MOST_RESETS = 200_000
# The steps between two snapshots. A large batch has fewer, to keep its checkpoints small.
MOST_STEPS = 256
FEWEST_STEPS = 8
SNAPSHOT_ACTION_VALUES = 2**20


class ActionLog:
    """For a backend that `replays`: each row's episode is its number and its actions.

    Here and in `Snapshots`, `envs` is the `Episodes` that it follows. That calls `clear` before a reset of
    all the envs, and `record` before each step. `replay` gives the observations that the running episodes had
    reached, or None if they went another way.
    """

    def __init__(self, envs: Any) -> None:
        self.envs = envs
        copies = envs.backend.copies or [[]] * envs.count
        self.saved_states = [SavedState(layers, envs.options.notices) for layers in copies]
        # What an env remembers may show only late in an episode, and the running one may have just begun.
        # So for an env that may remember and saves nothing, the episode before is played again too.
        self.may_remember = not (is_standard(copies[0]) or self.saved_states[0].layers)
        # Each env's own state just before the reset of its running episode.
        self.states_at_start: list[Any] = [None] * envs.count
        self.clear()

    def clear(self) -> None:
        # The actions of all rows, for the latest steps.
        self.steps: list[bytes] = []
        self.previous: list[dict[str, Any] | None] = [None] * self.envs.count

    def note_start(self, rows: Any) -> None:
        """Comes before these rows are reset with a seed."""
        for row in rows if self.saved_states[0].layers else ():
            self.states_at_start[row] = self.saved_states[row].save_if_ready()

    def record(self, actions: np.ndarray) -> None:
        self.steps.append(actions.tobytes())
        if len(self.steps) % 1024 == 0:
            needed = min(self.envs.lengths.max() + 1, LONGEST_REPLAY, MOST_ACTION_VALUES // actions.size)
            del self.steps[:-needed]

    def note_end(self, row: int) -> None:
        """Comes while `envs` still has the return and length of the episode that has ended."""
        if self.may_remember:
            record = self._record_of(row)
            self.previous[row] = record if record["actions"] else None

    def _record_of(self, row: int) -> dict[str, Any]:
        """It has no actions if the episode is too long."""
        envs = self.envs
        length = envs.lengths.item(row)
        steps = self.steps[len(self.steps) - length :] if length <= len(self.steps) else []
        size = len(steps[0]) // envs.count if steps else 0
        actions = b"".join([step[row * size : (row + 1) * size] for step in steps]).hex()
        reward = envs.returns.item(row)
        return {"episode": envs.numbers[row], "length": length, "reward": reward, "actions": actions}

    def state_dict(self) -> dict[str, Any]:
        return {
            str(index): {
                **self._record_of(row),
                "first_episode": self.envs.first_episode,
                "previous": self.previous[row],
                "state_at_start": self.states_at_start[row],
                "own_state": self.saved_states[row].save(),
            }
            for row, index in enumerate(self.envs.indices)
        }

    def state_between_episodes(self) -> dict[str, Any]:
        states = zip(self.envs.indices, self.saved_states, strict=True)
        return {str(index): {"own_state": state.save_if_ready()} for index, state in states if state.layers}

    def replay(self, state: dict[str, Any]) -> np.ndarray | None:
        records = [state.get(str(index), {}) for index in self.envs.indices]
        observation = None
        if all("episode" in record for record in records):
            for saved_state, record in zip(self.saved_states, records, strict=True):
                saved_state.load(record.get("state_at_start"))
            self.clear()
            earlier = {row: x["previous"] for row, x in enumerate(records) if x.get("previous")}
            # A resumed env has been reset once. If it counts its episodes, episode 1 matches once by chance.
            again = {row: record for row, record in earlier.items() if record["episode"] == 1}
            if all(self._play(each, ends=True) is not None for each in (earlier, again) if each):
                observation = self._play(dict(enumerate(records)), ends=False)
                self.previous = [record.get("previous") for record in records]
        for saved_state, record in zip(self.saved_states, records, strict=True):
            saved_state.load(record.get("own_state"))
        return observation

    def _play(self, records: dict[int, dict[str, Any]], ends: bool) -> np.ndarray | None:
        """Plays these rows' episodes, so that all reach their last recorded step together."""
        envs = self.envs
        lengths = np.array([records[row]["length"] if row in records else 0 for row in envs.rows])
        actions = envs.spec.action.zeros(min(lengths.max(), LONGEST_REPLAY), envs.count)
        for row, record in records.items():
            own = np.frombuffer(bytes.fromhex(record["actions"]), actions.dtype).reshape(-1, actions.shape[2])
            if len(own) != record["length"]:
                return None
            actions[len(actions) - len(own) :, row] = own
        observation = self._start(records)
        if observation is None:
            return None
        for step, taken in enumerate(actions):
            steps_left = len(actions) - step
            rows = lengths >= steps_left
            chosen = rows.nonzero()[0].tolist()
            observations, *values, info = envs.call(envs.backend.step, envs.decode(taken[rows]), rows)
            reward, terminated, truncated = read_values(values, len(chosen))
            envs.returns[rows] += reward
            envs.lengths[rows] += 1
            envs.count_costs(info, rows)
            ended = terminated | truncated | (envs.lengths[rows] >= envs.limit)
            if (ended != (ends and steps_left == 1)).any():
                return None
            if steps_left == 1:
                observation[rows] = envs.encode(observations, info, chosen, (terminated, ended))
        self.steps = [taken.tobytes() for taken in actions]
        # Checkpoints from the first release hold no reward.
        same = all(x.get("reward", envs.returns[row]) == envs.returns[row] for row, x in records.items())
        return observation if same else None

    def _start(self, records: dict[int, dict[str, Any]]) -> np.ndarray | None:
        envs = self.envs
        numbers = np.array([records[row]["episode"] if row in records else -1 for row in envs.rows])
        if envs.backend.replays == "seed":
            return envs.start_episodes(numbers >= 0, numbers, envs.spec.observation.zeros(envs.count))
        first = records[0]["first_episode"]
        if (numbers - first).sum() > MOST_RESETS:
            return None
        observation = envs.reset(first)
        for number in range(first + 1, numbers.max() + 1):
            observation = envs.start_episodes(numbers >= number, np.full(envs.count, number), observation)
        return observation


class Snapshots:
    """For any other backend: a recent copy of its `state_dict`, if it has one, and the actions since."""

    def __init__(self, envs: Any) -> None:
        self.envs = envs
        self.clear()

    def clear(self) -> None:
        self.steps = 0
        # Each is a copy and the actions after it. With two, a replay is never too short to show anything.
        self.stretches: collections.deque[tuple[dict, list[np.ndarray]]] = collections.deque(maxlen=2)

    def record(self, actions: np.ndarray) -> None:
        envs = self.envs
        interval = min(max(SNAPSHOT_ACTION_VALUES // actions.size, FEWEST_STEPS), MOST_STEPS)
        if self.steps % interval == 0 and not envs.seeding.evaluation and (copy := self._copy()):
            # A seed stands for the states of the env's global generators.
            envs.call(lambda: None, seed=envs.seeding.episode_seed(envs.first_episode + 1, self.steps))
            self.stretches.append((copy, []))
        if self.stretches:
            self.stretches[-1][1].append(actions.copy())
        self.steps += 1

    def _copy(self) -> dict[str, Any] | None:
        envs = self.envs
        state = envs.backend.state_dict()
        return state and {
            "own_state": envs.saved_state.save(),
            "backend": {name: to_plain(value) for name, value in state.items()},
            "progress": to_plain({"steps": self.steps, "scores": envs.returns, "lengths": envs.lengths}),
            "costs": envs.costs.tolist() if envs.has_cost else None,
        }

    def _progress(self) -> dict[str, Any]:
        envs = self.envs
        episodes = {"scores": envs.returns.tolist(), "lengths": envs.lengths.tolist()}
        return episodes | {"first_episode": envs.first_episode, "steps": self.steps}

    def state_dict(self) -> dict[str, Any]:
        state = self._progress()
        if self.stretches:
            import torch  # Not at the top: a worker with single envs never imports it.

            actions = np.array([step for _, steps in self.stretches for step in steps])
            state |= {"snapshot": self.stretches[0][0], "actions": torch.from_numpy(actions)}
        return {"vector": state}

    def replay(self, state: dict[str, Any]) -> np.ndarray | None:
        envs = self.envs
        saved = state.get("vector", {})
        if len(saved.get("lengths", ())) != envs.count or (saved["steps"] and "snapshot" not in saved):
            return None
        observation = envs.reset(saved["first_episode"])
        if snapshot := saved.get("snapshot"):
            envs.saved_state.load(snapshot["own_state"])
            envs.backend.load_state_dict({name: from_plain(x) for name, x in snapshot["backend"].items()})
            progress = from_plain(snapshot["progress"])
            self.steps = progress["steps"]
            envs.returns, envs.lengths = progress["scores"], progress["lengths"]
            if costs := snapshot.get("costs"):
                envs.costs, envs.has_cost = np.array(costs), True
            envs.idle = envs.backend.idle
            # If the copy was not whole, the env may not reset the rows that it had ended.
            with contextlib.suppress(UserError):
                for actions in saved["actions"].numpy(force=True):
                    observation = envs.step(actions).observation
        return observation if self._progress().items() <= saved.items() else None
