"""Online DT's buffer starts with the dataset."""

from types import SimpleNamespace

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from sotarl.common.batches.episodes import EpisodeReplay
from sotarl.common.datasets.dataset import Dataset


def replay_of(rewards, lengths, size):
    reward = np.float32(rewards)
    done = np.zeros(len(reward), bool)
    done[np.cumsum(lengths) - 1] = True
    rows = np.arange(len(reward), dtype=np.float32)[:, None]
    dataset = Dataset(None, rows, -rows, rows, reward, done, done, np.ones_like(done))
    cfg = SimpleNamespace(env_count=1, samples_on_host=False, replay_buffer=SimpleNamespace(size=size))
    return EpisodeReplay(cfg, SimpleNamespace(normalizer=None, device=torch.device("cpu")), dataset)


def test_the_stored_state_has_the_worst_episode_first():
    state = replay_of([2, 3, 5, 1, 4, 4], [3, 1, 2], size=10).save(None)
    assert {key: column.flatten().tolist() for key, column in state["columns"].items()} == {
        "observation": [3, 4, 5, 0, 1, 2],
        "action": [-3, -4, -5, 0, -1, -2],
        "return_to_go": [1, 8, 4, 10, 8, 5],
        "timestep": [0, 0, 1, 0, 1, 2],
        "remaining": [1, 2, 1, 3, 2, 1],
    }
    assert state["lengths"] == [1, 2, 3]
    assert state["span"].tolist() == [0, 6]


class CallCounter(TorchFunctionMode):
    calls = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.calls += 1
        return function(*args, **kwargs or {})


def test_the_work_of_filling_does_not_grow_with_the_number_of_episodes():
    calls = []
    for episodes in 5, 50_000:
        with CallCounter() as counter:
            replay = replay_of(np.ones(2 * episodes), [2] * episodes, size=1)
        assert len(replay.lengths) == episodes
        calls.append(counter.calls)
    assert calls[0] == calls[1]
