"""A plain Python replay buffer, and scripted envs to fill it and the real one alike."""

import random

import torch
from tensordict import TensorDict


def numbered(start, count):
    """Rows whose every value can be told from their number."""
    number = torch.arange(start, start + count)
    return TensorDict(
        number=number, next={"observation": number[:, None] + torch.tensor([0.25, 0.5])}, batch_size=count
    )


def episodes(*lengths_by_env):
    """[envs, steps] rows with these episode lengths. A row's number is 1000 * env + step."""
    done = torch.tensor([[step == n - 1 for n in lengths for step in range(n)] for lengths in lengths_by_env])
    number = 1000 * torch.arange(len(done))[:, None] + torch.arange(done.shape[1])
    following = {"done": done[..., None], "reward": torch.ones(*done.shape, 1)}
    return TensorDict(number=number, next=following, batch_size=done.shape)


def drawn(buffer, count=2000):
    return set(buffer.sample(count)["number"].tolist())


def assert_same(first, second):
    assert first.shape == second.shape
    torch.testing.assert_close(first.to_dict(), second.to_dict())


class Model:
    """Plays `envs` streams of stacked frames with every kind of ending, and keeps each row as a dict."""

    def __init__(self, size, envs, depth=1, seed=0, end_rate=0.3):
        self.size = size
        self.envs = envs
        self.depth = depth
        self.end_rate = end_rate
        self.random = random.Random(seed)
        self.rows = []
        self.stacks = [self._reset() for _ in range(envs)]

    def _frame(self):
        return [self.random.randrange(256), self.random.randrange(2)]

    def _reset(self):
        first = self._frame()
        padding = self.random.choice([lambda: [0, 0], lambda: first, self._frame])
        return [padding() for _ in range(self.depth - 1)] + [first]

    def _step(self, env):
        ending = None
        if self.random.random() < self.end_rate:
            ending = self.random.choice(["terminated", "truncated", "life lost", "stack redrawn"])
        stack = self.stacks[env]
        following = self._reset() if ending == "stack redrawn" else [*stack[1:], self._frame()]
        self.stacks[env] = self._reset() if ending in ("terminated", "truncated") else following
        terminated = ending in ("terminated", "life lost")
        return {
            "number": len(self.rows),
            "observation": stack,
            ("next", "observation"): following,
            ("next", "reward"): [float(self.random.randrange(-3, 4))],
            ("next", "terminated"): [terminated],
            ("next", "done"): [terminated or ending == "truncated"],
        }

    def play(self, steps):
        """The next [envs, steps] rows, as a flat dict of tensors."""
        start = len(self.rows)
        for _ in range(steps):
            for env in range(self.envs):
                self.rows.append(self._step(env))
        by_env = [self.rows[start + env :: self.envs] for env in range(self.envs)]
        return {
            key: torch.tensor(
                [[row[key] for row in rows] for rows in by_env],
                dtype=torch.uint8 if "observation" in key else None,
            )
            for key in self.rows[0]
        }

    def restart(self):
        for row in self.rows[-self.envs :]:
            row["next", "done"] = [True]
        self.stacks = [self._reset() for _ in range(self.envs)]

    def held(self):
        return range(len(self.rows))[-self.size :]

    def run_from(self, number, most):
        """Up to `most` consecutive rows of one episode."""
        run = []
        for row in self.rows[number :: self.envs][:most]:
            run.append(row)
            if row["next", "done"][0]:
                break
        return run

    def slice_starts(self, steps):
        return {number for number in self.held() if len(self.run_from(number, steps)) == steps}

    def assert_matches(self, batch, n_step=1, gamma=0.5):
        batch = batch.reshape(-1)
        columns = {key: leaf.tolist() for key, leaf in batch.items(True, True)}
        for number, place in {number: place for place, number in enumerate(columns["number"])}.items():
            assert number in self.held()
            run = self.run_from(number, n_step)
            expected = {key: (run[-1] if key[0] == "next" else run[0])[key] for key in run[0]}
            if n_step > 1:
                expected["next", "reward"] = [
                    sum(gamma**k * row["next", "reward"][0] for k, row in enumerate(run))
                ]
                expected |= {"gamma": [gamma ** len(run)], "steps_to_next_obs": len(run)}
            assert {key: columns[key][place] for key in expected} == expected
