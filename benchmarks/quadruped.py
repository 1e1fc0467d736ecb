"""Trains the quadruped with sotarl and with rsl_rl, and writes their table and figure into docs/robots.md.

From the repository's root: python -m benchmarks.quadruped [--folder FOLDER].
What has finished is not run again.
"""

import argparse
import json
import math
import re
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from rsl_rl.env import VecEnv
from rsl_rl.runners import OnPolicyRunner
from scipy.spatial.transform import Rotation
from tensordict import TensorDict

import sotarl
from examples.quadruped import Quadruped
from sotarl.common.run.metrics import read_rows
from sotarl.scripts import Script
from sotarl.settings.compose import from_dict

DOCS = Path(__file__).parents[1] / "docs"
SETTINGS = {"preset": "ppo/quadruped", "threads": 1, "env.kwargs.threads": 1}
EPISODES = 200
UNSEEN_SEED = 2**40
FAST = 0.9  # m/s
CURVES = {"train/reward": "Return in training", "train/velocity_error": "Velocity error in training, m/s"}
COLORS = {"sotarl": "C0", "rsl_rl": "C1"}


def judge(act: Callable[[np.ndarray], np.ndarray], episodes: int = EPISODES) -> dict[str, float]:
    """Means over every step, also just after a push or a new command. Velocities come from positions."""
    random = np.random.default_rng(UNSEEN_SEED)
    task = Quadruped(episodes, threads=1)
    standing = np.ones(episodes, bool)
    task.reset(standing, random)
    errors, speeds = [], []
    for _ in range(task.max_episode_steps):
        command, before = task.command[:, :2].copy(), task.batch.qpos[:, :3].copy()
        _, fell, _ = task.step(act(task.observe(random)["policy"].astype(np.float32)), random)
        qpos = task.batch.qpos
        velocity = Rotation.from_quat(qpos[:, [4, 5, 6, 3]]).inv().apply(qpos[:, :3] - before) / task.dt
        errors.append(np.linalg.norm(velocity[:, :2] - command, axis=1)[standing])
        speeds.append(np.linalg.norm(command, axis=1)[standing])
        standing &= ~fell
        if fell.any():
            task.reset(fell, random)  # Its next episode does not count.
    error, speed = np.concatenate(errors), np.concatenate(speeds)
    return {"error": error.mean(), "fast_error": error[speed >= FAST].mean(), "falls": 1 - standing.mean()}


class ForRslRl(VecEnv):
    """The same task. It keeps the return and the velocity error of each episode that ends."""

    num_actions = 12
    max_episode_length = Quadruped.max_episode_steps
    device = "cpu"

    def __init__(self, num_envs: int, seed: int) -> None:
        self.num_envs = num_envs
        self.cfg: dict = {}
        self.random = np.random.default_rng(seed)
        self.task = Quadruped(num_envs, threads=1)
        self.task.reset(np.ones(num_envs, bool), self.random)
        self.episode_length_buf = torch.zeros(num_envs, dtype=torch.long)
        self.returns = np.zeros(num_envs)
        self.episodes: list[tuple[float, float]] = []

    def get_observations(self) -> TensorDict:
        return TensorDict(self.task.observe(self.random), [self.num_envs]).float()

    def step(self, actions: torch.Tensor) -> tuple[TensorDict, torch.Tensor, torch.Tensor, dict]:
        reward, fell, info = self.task.step(actions.numpy(), self.random)
        self.returns += reward
        self.episode_length_buf += 1
        ended = fell | (self.episode_length_buf.numpy() >= self.max_episode_length)
        if ended.any():
            self.episodes += zip(self.returns[ended], info["velocity_error"][ended], strict=True)
            self.returns[ended] = self.episode_length_buf[ended] = 0
            self.task.reset(ended, self.random)
        extras = {"time_outs": torch.tensor(ended & ~fell)}
        return self.get_observations(), torch.tensor(reward).float(), torch.tensor(ended), extras


def train_rsl_rl(seed: int, settings: dict) -> tuple[Callable, list[dict]]:
    """With the values of our preset."""
    cfg = from_dict(Script("ppo"), settings)
    collector, optim, loss, network = (cfg[name] for name in ("collector", "optim", "loss", "network"))
    frames = collector["frames_per_batch"]
    model = {
        "class_name": "MLPModel",
        "hidden_dims": network["hidden_sizes"],
        "activation": network["activation"],
        "obs_normalization": cfg["env"]["normalize_observation"],
    }
    distribution = {"class_name": "GaussianDistribution", "init_std": math.exp(network["log_std_init"])}
    their_settings = {
        "num_steps_per_env": frames // collector["env_per_collector"],
        "obs_groups": {"actor": ["policy"], "critic": ["critic"]},
        "actor": model | {"distribution_cfg": distribution},
        "critic": dict(model),
        "algorithm": {
            "class_name": "PPO",
            "num_learning_epochs": optim["epochs"],
            "num_mini_batches": frames // optim["batch_size"],
            "learning_rate": optim["lr"],
            "desired_kl": optim["target_kl"],
            "gamma": optim["gamma"],
            "max_grad_norm": optim["max_grad_norm"],
            "lam": loss["gae_lambda"],
            "clip_param": loss["clip_epsilon"],
            "use_clipped_value_loss": loss["clip_value"],
            "entropy_coef": loss["entropy_coeff"],
            "value_loss_coef": loss["critic_coeff"] / 2,
        },
    }
    torch.manual_seed(seed)
    env = ForRslRl(collector["env_per_collector"], seed)
    runner = OnPolicyRunner(env, their_settings)
    rows = []

    def log(_runner: OnPolicyRunner, iteration: int, *_: dict) -> None:
        step = (iteration + 1) * frames
        if step % cfg["logger"]["log_iter"] == 0 and env.episodes:
            rows.append({"step": step} | dict(zip(CURVES, np.mean(env.episodes, 0), strict=True)))
            env.episodes.clear()

    runner.iteration_callbacks.append(log)
    runner.learn(collector["total_frames"] // frames)
    actor = runner.get_inference_policy()
    return lambda seen: actor(TensorDict(policy=seen, batch_size=[len(seen)])).numpy(force=True), rows


def result(library: str, seed: int, folder: Path) -> dict:
    path = folder / f"{library}_{seed}.json"
    if not path.exists():
        if library == "rsl_rl":
            act, rows = train_rsl_rl(seed, SETTINGS)
            scores = judge(act)
        else:
            run = sotarl.train("ppo", SETTINGS | {"seed": seed}, folder=path.with_suffix(""))
            scores, rows = judge(lambda seen: run.policy.batch({"policy": seen})), read_rows(run.folder)
        path.write_text(json.dumps({"library": library, "seed": seed, "rows": rows} | scores))
    return json.loads(path.read_text())


def table(results: list[dict]) -> str:
    lines = [
        f"| PPO | Seed | Frames | Velocity error, m/s | At commands from {FAST} m/s | Falls |",
        "|---|--:|--:|--:|--:|--:|",
    ]
    for each in results:
        frames = each["rows"][-1]["step"]
        scores = f"{each['error']:.2f} | {each['fast_error']:.2f} | {each['falls']:.1%}"
        lines.append(f"| {each['library']} | {each['seed']} | {frames:,} | {scores} |")
    return "\n".join(lines)


def draw(results: list[dict], path: Path) -> None:
    figure = Figure(figsize=(8, 2.8), layout="constrained")
    for axes, (key, title) in zip(figure.subplots(1, 2), CURVES.items(), strict=True):
        lines = {}
        for each in results:
            points = np.array([(row["step"] / 1e6, row[key]) for row in each["rows"] if key in row])
            [lines[each["library"]]] = axes.plot(*points.T, color=COLORS[each["library"]], linewidth=1)
        axes.set(title=title, xlabel="Million frames", ylim=(0, None))
        axes.grid(alpha=0.3)
    axes.legend(lines.values(), lines)
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path("outputs/quadruped_benchmark"))
    parser.add_argument("--seeds", type=int, nargs="*", default=[0, 1, 2])
    parser.add_argument("--rsl-rl-seeds", type=int, nargs="*", default=[0])
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(1)
    results = [result("sotarl", seed, arguments.folder) for seed in arguments.seeds]
    results += [result("rsl_rl", seed, arguments.folder) for seed in arguments.rsl_rl_seeds]
    draw(results, DOCS / "images/curves-quadruped.png")
    page = DOCS / "robots.md"
    marked = re.compile(r"(?<=<!-- quadruped -->\n).*(?=<!-- /quadruped -->)", re.DOTALL)
    page.write_text(marked.sub(table(results) + "\n", page.read_text()))
    print(table(results))


if __name__ == "__main__":
    main()
