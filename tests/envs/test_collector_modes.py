import contextlib
import multiprocessing
import shutil
import threading
from pathlib import Path

import numpy as np
import odd_envs
import probe_envs
import psutil
import pytest
import torch
from env_helpers import COUNTER, assert_same_steps, env_config, open_envs, play
from helpers import compose, metrics, train, untimed_metrics
from probe_agents import Echo

import sotarl
from sotarl.algos.sac.sac import SAC
from sotarl.common.envs.make import make_parallel_envs
from sotarl.common.envs.parallel import shares_of
from sotarl.common.envs.seeding import EnvSeeding
from sotarl.common.envs.workers import WorkerError
from sotarl.common.errors import UserError
from sotarl.common.loops.async_collector import FEWEST_CHUNK_FRAMES as CHUNK
from sotarl.common.run.assembly import assemble

FAULTY = "env.name=probe_envs:ProbeFaulty-v0"
TWO_ENVS = ("collector.env_per_collector=2", "collector.init_random_frames=16", "logger.max_test_steps=8")
# An async worker imports torch, which takes seconds.
MODES = ["parallel", pytest.param("async", marks=pytest.mark.slow)]


@pytest.fixture(autouse=True)
def no_worker_is_left():
    before = set(psutil.Process().children())
    yield
    left = [child.cmdline() for child in set(psutil.Process().children()) - before]
    assert left == []


def test_parallel_gives_inlines_numbers_across_a_resume(tmp_path):
    keys = "env.name=Pendulum-v1", "env.max_episode_steps=7", "logger.eval_iter=24", *TWO_ENVS
    train("sac", tmp_path / "inline", *keys, "collector.total_frames=48")
    for frames in (24, 48):
        train(
            "sac", tmp_path / "parallel", *keys, f"collector.total_frames={frames}", "collector.mode=parallel"
        )
    assert untimed_metrics(tmp_path / "parallel") == untimed_metrics(tmp_path / "inline")


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("CartPole-v1", {"frame_stack": 2}),
        ("ALE/Breakout-v5", {}),
        ("cartpole", {"library": "dm_control", "task": "balance"}),
        pytest.param("probe_envbases:Noisy", {"library": "torchrl"}, marks=pytest.mark.slow),
    ],
)
def test_every_library_steps_alike_in_workers(name, keys):
    keys = keys | {"max_episode_steps": 8}
    parallel = make_parallel_envs(env_config(name, **keys), 3, EnvSeeding(0), envs_per_worker=2)
    with contextlib.closing(parallel), open_envs(name, 3, **keys) as inline:
        assert len(parallel.workers) == 2
        np.testing.assert_array_equal(parallel.reset(), inline.reset())
        assert_same_steps(play(parallel, 20), play(inline, 20))


def test_each_core_gets_a_worker_unless_the_share_is_set(monkeypatch):
    monkeypatch.setattr("sotarl.common.envs.parallel.usable_cores", lambda: 2)
    assert shares_of(5, None) == [range(2), range(2, 5)]
    assert shares_of(1, None) == [range(1)]
    assert list(map(len, shares_of(5, 2))) == [1, 2, 2]


def test_workers_find_a_module_in_the_launch_folder(tmp_path, monkeypatch):
    source = Path(shutil.copy(probe_envs.__file__, tmp_path / "my_envs.py"))
    source.write_text(source.read_text().replace("Probe", "Mine"))
    monkeypatch.chdir(tmp_path)
    keys = "env.name=my_envs:MineCounter-v0", "env.kwargs.length=5", "collector.total_frames=20"
    assert train("sac", tmp_path / "run", *keys, *TWO_ENVS, "collector.mode=parallel") == 5
    assert metrics(tmp_path / "run")[-1]["train/reward"] == 5


@pytest.mark.parametrize("mode", MODES)
def test_a_workers_error_keeps_its_traceback(mode, tmp_path):
    with pytest.raises(WorkerError, match=r"(?s)probe_envs\.py.*in step.*OddError: gearbox jammed"):
        train("sac", tmp_path, FAULTY, "env.kwargs.fault=raise", *TWO_ENVS, f"collector.mode={mode}")


@pytest.mark.parametrize("mode", MODES)
def test_a_workers_user_error_stays_one_message(mode, tmp_path, capfd):
    with pytest.raises(UserError, match=r"^observation has shape \(2,\)[^\n]*$"):
        train("sac", tmp_path, FAULTY, "env.kwargs.fault=shape", *TWO_ENVS, f"collector.mode={mode}")
    assert "Traceback" not in capfd.readouterr().err


def test_an_env_that_cannot_be_built_is_refused_from_its_worker(tmp_path):
    with pytest.raises(UserError, match="Did you mean 'Pendulum-v1'"):
        train("sac", tmp_path, "env.name=Pendulun-v1", *TWO_ENVS, "collector.mode=parallel")


@pytest.mark.parametrize("mode", MODES)
def test_a_killed_worker_is_an_error(mode, tmp_path):
    with pytest.raises(UserError, match=r"worker process died \(signal 9\)"):
        train("sac", tmp_path, FAULTY, "env.kwargs.fault=kill", *TWO_ENVS, f"collector.mode={mode}")


def test_async_is_refused_on_policy():
    with pytest.raises(UserError, match="on-policy algorithm must learn from its current"):
        compose("ppo", "collector.mode=async")


def test_async_pushes_weights_and_normaliser_and_holds_the_ratio():
    keys = f"env.name={COUNTER}", "env.kwargs.offset=1000", "env.kwargs.length=5", "optim.utd_ratio=0.5"
    keys += "env.normalize_observation=true", "collector.init_random_frames=0", "collector.mode=async"
    with contextlib.ExitStack() as cleanup:
        loop = assemble(Echo, compose("sac", *keys, "optim.batch_size=1024"), cleanup).loop
        for _ in range(5 * CHUNK):
            loop.iterate()
            assert loop.updates == loop.frames // 2
        assert loop.collector.episodes == [(0, 5, 5, {})] * CHUNK
        batch = torch.cat([loop.replay.buffer.sample() for _ in range(4)])
    assert torch.equal(batch["next", "observation"][:, 0], batch["observation"][:, 0] + 1)
    assert torch.equal(batch["next", "observation"][:, 2], batch["action"][:, 0])
    # Chunk k acts with what the learner had after chunk k - 2, and the worker's own count runs on.
    learnt = [max(step // CHUNK - 1, 0) * CHUNK for step in range(5 * CHUNK)]
    expected = {Echo.report(frames // 2, frames, step + 1) for step, frames in enumerate(learnt)}
    assert set(batch["action"][:, 0].tolist()) == expected


@pytest.mark.slow
def test_async_repeats_itself_and_resumes_into_any_mode(tmp_path, capsys):
    keys = "env.name=Pendulum-v1", "env.max_episode_steps=7", *TWO_ENVS
    for folder in ("first", "second"):
        train("sac", tmp_path / folder, *keys, "collector.total_frames=130", "collector.mode=async")
    assert untimed_metrics(tmp_path / "first") == untimed_metrics(tmp_path / "second")
    for frames, mode, notice in (
        (150, "async", "async restarts the running"),
        (170, "parallel", "they restart"),
    ):
        train("sac", tmp_path / "first", *keys, f"collector.total_frames={frames}", f"collector.mode={mode}")
        assert notice in capsys.readouterr().out
        last = metrics(tmp_path / "first")[-1]
        assert (last["step"], last["train/updates"]) == (frames, frames - 16)


@pytest.mark.slow
def test_async_takes_a_notebooks_classes_and_keeps_the_envs_state(tmp_path):
    class Levels(odd_envs.SavedCurriculum):
        def report(self):
            return {"level": self.level, "noise": np.random.random()}

    class WithExtras(SAC):
        env_extras = {"level": (1,)}  # noqa: RUF012

        def acting_extras(self, observation, action, carry):
            return {"doubled": 2 * action}

        def update(self, batch):
            assert torch.equal(batch["doubled"], 2 * batch["action"])
            assert batch["next", "level"].min() >= 1
            return super().update(batch)

    def run(folder, frames):
        config = {
            "budget": "smoke",
            "compile.compile": False,
            "collector": {"mode": "async", "total_frames": frames, "init_random_frames": 24},
            "env.max_episode_steps": 4,
            "logger": {"info_keys": ["level", "noise"], "log_iter": 32},
        }
        rows = sotarl.train(WithExtras, config, env=Levels, folder=tmp_path / folder).metrics
        return [(row["train/level"], row["train/noise"]) for row in rows if "train/level" in row]

    before = threading.enumerate(), multiprocessing.get_start_method()
    assert run("first", 32) == run("second", 32)
    # The first 32 frames play levels 1 to 8. The resume drops level 9, which had just begun.
    assert [level for level, _ in run("first", 64)] == [4.5, 13.5]
    assert (threading.enumerate(), multiprocessing.get_start_method()) == before
