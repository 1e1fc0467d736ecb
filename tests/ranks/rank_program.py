"""What each rank runs for test_ranks.py. Starting a rank is slow, so one program makes all the runs."""

import contextlib
import ctypes
import os
import signal
import sys
from unittest import mock

import gymnasium
import torch
from helpers import compose
from tensordict import TensorDict

import sotarl
from sotarl.common.compile.compiler import Compiler
from sotarl.common.loops.updates import Update
from sotarl.common.run import heartbeat
from sotarl.common.run.cluster import joined_ranks
from sotarl.common.run.lockstep import connect_agent
from sotarl.common.spec import ActionSpec, ObservationSpec, Part, Spec
from sotarl.scripts import Script

TASK = {"budget": "smoke", "device": "cpu", "env.name": "Pendulum-v1", "env.max_episode_steps": 30}
NORMALIZED = {"env.normalize_observation": True, "env.normalize_reward": True}
RUNS = {
    "ppo": TASK | NORMALIZED,
    "sac": TASK | NORMALIZED | {"replay_buffer.prb": True},
    "td3_bc": TASK | {"optim.gradient_steps": 192},
}
# Their updates draw no noise, which each rank would draw for itself.
JOINED = {"ppo": [], "a2c": [], "reinforce": [], "td3_bc": ["loss.policy_noise=0"], "iql_offline": []}
SPEC = Spec(
    observation=ObservationSpec(parts=(Part(kind="values", shape=(3,)),)),
    action=ActionSpec(kind="continuous", shape=(1,), dtype="float32", low=(-1,), high=(1,)),
)


def joined_batch():
    """Its halves differ in mean and spread, so a statistic of one half is not that of the whole."""
    generator = torch.Generator().manual_seed(0)
    scale = torch.arange(32.0)[:, None] / 16

    def column(width=1):
        return scale * torch.randn(32, width, generator=generator) + scale

    columns = {name: column() for name in ("log_prob", "advantage", "value", "value_target", "return")}
    columns |= {
        "observation": column(3),
        "action": column().tanh(),
        "weight": 1 + scale,
        "discount": scale / 2,
    }
    return TensorDict(columns | {"next": {"observation": column(3), "reward": column()}}, [32])


def state_after_updates(name, rows, ranks=None, compiled=False):
    cfg = compose(name, "env.name=Pendulum-v1", "env.normalize_observation=true", *JOINED[name])
    choice = cfg.compile.model_copy(update={"compile": compiled, "cudagraphs": False})
    cfg = cfg.model_copy(update={"compile": choice})
    torch.manual_seed(ranks.index if ranks else 0)
    agent = Script(name).load()(cfg, SPEC)
    if ranks:
        connect_agent(agent, ranks)
    batch = joined_batch()[rows].clone()
    agent.normalizer.observe_observations(batch["observation"].numpy())

    def whole_update(batch):
        metrics = agent.update(batch)
        return metrics | (agent.delayed_update(batch) if getattr(agent, "delay", None) else {})

    update = Update(whole_update, batch.copy, Compiler(cfg, agent))
    for _ in range(3):
        update()
    return agent.state_dict()


def save_joined_updates(names, compiled):
    with joined_ranks(compose("ppo"), "joined") as ranks:
        own_rows = slice(16 * ranks.index, 16 * (ranks.index + 1))
        states = {name: state_after_updates(name, own_rows, ranks, compiled) for name in names}
        torch.save(states, f"joined_{ranks.index}.pt")


def train_each_loop():
    for name, config in RUNS.items():
        sotarl.train(name, config, folder=f"{name}/whole")
        sotarl.train(name, config, folder=f"{name}/split", on_log=lambda row: row["step"] >= 128)
        sotarl.train(name, config, folder=f"{name}/split")


def interrupt_one_rank():
    def make_env():
        env = gymnasium.make("CartPole-v1")

        def interrupt(reward):
            if os.environ["RANK"] == "1":
                signal.raise_signal(signal.SIGTERM)
            return reward

        return gymnasium.wrappers.TransformReward(env, interrupt)

    signal.signal(signal.SIGTERM, lambda *_: None)
    with contextlib.suppress(KeyboardInterrupt):
        sotarl.train(
            "ppo", {"budget": "smoke", "collector.total_frames": 10**7}, env=make_env, folder="signal"
        )


def hold_the_gil():
    """For longer than a silent rank is given, with the limits made as short as they can be."""
    limits = {"SECONDS_BETWEEN_PROBES": 1, "UNANSWERED_PROBES": 1, "SECONDS_TO_END": 0}
    with mock.patch.multiple(heartbeat, **limits), joined_ranks(compose("ppo"), "busy") as ranks:
        if ranks.index == 1:
            ctypes.PyDLL(None).sleep(3)
        torch.save(ranks.mean(torch.tensor([float(ranks.index)])), f"after_the_wait_{ranks.index}.pt")


def fail_in_a_collective():
    broken = mock.patch("torch.distributed.broadcast_object_list", side_effect=RuntimeError("NCCL error 5"))
    try:
        with joined_ranks(compose("ppo"), "broken") as ranks, broken:
            ranks.from_first(0)
    except sotarl.UserError as error:
        print(error)


if __name__ == "__main__":
    if sys.argv[1:] == ["compiled"]:
        save_joined_updates(["ppo", "td3_bc"], compiled=True)
        sys.exit()
    save_joined_updates(JOINED, compiled=False)
    hold_the_gil()
    fail_in_a_collective()
    train_each_loop()
    interrupt_one_rank()
    sotarl.train("sac", RUNS["sac"] | {"collector.total_frames": 384}, folder="from_one")
    sotarl.train("ppo", TASK | {"seed": int(os.environ["RANK"])}, folder=f"alone_{os.environ['RANK']}")
