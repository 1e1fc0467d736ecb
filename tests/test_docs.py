"""Runs the commands and the code of the manual's pages, in order, with `budget=smoke`.

A Python block that starts with a file's name is saved as that file, and a diff is applied to its file.
"""

import contextlib
import importlib.util
import os
import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path
from unittest import mock

import gymnasium
import h5py
import nbclient
import nbformat
import numpy as np
import pandas
import pytest
import torch
from helpers import ROOT, checkpoint, metrics, summary
from tensordict import TensorDict

import sotarl
from sotarl import api, cli
from sotarl.scripts import SCRIPTS, Script, import_script

BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
HAS_ENVPOOL = importlib.util.find_spec("envpool") is not None  # The `dev` extra leaves it out.
# These set up a machine or start several processes. tests/gpu and the tests of ranks cover the last three.
NOT_RUN = ("pip", "source", "make", "torchrun", "srun")
SCRIPT_PAGES = sorted(ROOT.glob("sota-implementations/*/README.md"))
PAGES = [ROOT / "README.md", ROOT / "configs/README.md", *ROOT.glob("docs/*.md"), *SCRIPT_PAGES]


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(sys, "argv", [])
    for folder in ("sota-implementations", "examples"):
        Path(folder).symlink_to(ROOT / folder)


def commands(code):
    lines = (shlex.split(line, comments=True) for line in code.replace("\\\n", " ").splitlines())
    return [words for words in lines if words[0] not in NOT_RUN]


def commands_of(page):
    blocks = BLOCK.findall(page.read_text())
    return [words for language, code in blocks if language == "bash" for words in commands(code)]


def follow(page, **names):
    """`names` are the variables that the page's Python leaves to the reader."""
    text = (ROOT / "docs" / page).read_text()
    for block in BLOCK.finditer(text):
        language, code = block.groups()
        if language == "bash":
            for words in commands(code):
                run(words)
        elif language == "diff":
            patch(code)
        elif language == "yaml":
            file = Path(re.findall(r"`([\w/]+\.yaml)`", text[: block.start()])[-1])
            file.parent.mkdir(exist_ok=True)
            file.write_text(code)
        elif language == "python" and (named := re.match(r"# (\w+\.py)\n", code)):
            Path(named[1]).write_text(code)
        elif language == "python":
            with mock.patch.object(sotarl, "train", train_briefly, create=True):
                exec(code, {"__name__": "page", **names})


def train_briefly(algorithm, config=None, **arguments):
    return api.train(algorithm, (config or {}) | {"budget": "smoke", "device": "cpu"}, **arguments)


def run(words):
    if words[0] == "cp":
        return shutil.copy(*words[1:])
    assert words[0] in ("python", "sotarl")
    if "env.library=envpool" in words and not HAS_ENVPOOL:
        return None
    if words[1] == "collect":  # A smoke run's buffer must hold it.
        words = [*words, "--steps=800" if "--steps" in words else "--episodes=4"]
    if "logger.backend=wandb" in words:
        words = [*words, "logger.mode=offline"]
    if words[1] == "estimate":
        words = [*words, "optim.gradient_steps=20", "repeats=2", "device=cpu"]
    if words[0] == "python" or words[1] == "train":
        start = 2 if words[0] == "python" else 3
        budgets = ("budget=", "collector.total_frames=", "optim.gradient_steps=")
        kept = [word for word in words[start:] if not word.startswith(budgets)]
        at = start + (kept[:1] == ["-m"])
        words = [*words[:at], "budget=smoke", "device=cpu", *kept[at - start :]]
    sys.argv = words[1:] if words[0] == "python" else words
    try:
        cli.main() if words[0] == "sotarl" else runpy.run_path(words[1], run_name="__main__")
    except SystemExit as ending:
        assert not ending.code, words


def patch(diff):
    header, _, changes = diff.partition("\n")
    file = Path(header.removeprefix("--- "))
    for hunk in changes.split("@@\n"):
        lines = hunk.splitlines(keepends=True)
        old, new = ("".join(line[1:] for line in lines if line[0] != other) for other in "+-")
        assert file.read_text().count(old) == 1
        file.write_text(file.read_text().replace(old, new))


def write_logs():
    rows = "".join(f"{n},{n / 2},{n // 5}\n" for n in range(20))
    Path("logs.csv").write_text(f"obs,action,episode\n{rows}")


def random_steps(observations, actions):
    """Two episodes, with this many values in an observation and in an action."""
    rows = np.random.default_rng(0).uniform(-1, 1, (400, observations + actions)).astype(np.float32)
    return {
        "observations": rows[:, :observations],
        "actions": rows[:, observations:],
        "rewards": rows[:, 0],
        "terminals": np.zeros(400, bool),
        "timeouts": np.arange(400) % 200 == 199,
    }


def copy_lerobot_folder(name, monkeypatch):
    monkeypatch.setenv("SOTARL_DATASET_CACHE", "cache")
    shutil.copytree(ROOT / "tests/datasets/recordings/lerobot_v3", name)


def statuses():
    folders = [folder for folder, _, files in os.walk(".") if "summary.json" in files]
    return [summary(folder)["status"] for folder in folders]


@pytest.mark.slow
def test_extending(capsys):
    follow("extending.md")
    assert "loss.action_penalty=0.0\n    The weight of the mean squared action." in capsys.readouterr().out
    assert metrics("gentle")[-1]["train/effort"] < 0.5 * metrics("plain")[-1]["train/effort"]
    assert statuses() == ["finished"] * 4 and Path("gentle.pt2").is_file()

    reset = ["preset=sac/pendulum", "network.layer_norm=true", "reset_interval=100", "hydra.run.dir=often"]
    run(["python", "reset_sac.py", *reset])
    saved = checkpoint("often")["loop"]
    assert (saved["updates"], saved["agent"]["critic_optim.steps"]) == (128, 28)


class PaysOne(gymnasium.Env):
    """The action changes nothing, so only a reward of the agent's own can shape the policy."""

    observation_space = action_space = gymnasium.spaces.Box(-3, 3, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.random(1, np.float32), {}

    def step(self, action):
        return self.np_random.random(1, np.float32), 1.0, False, False, {}


def test_the_on_policy_example_learns_from_its_own_reward():
    blocks = BLOCK.findall((ROOT / "docs/extending.md").read_text())
    Path("gentle_ppo.py").write_text(next(code for _, code in blocks if code.startswith("# gentle_ppo.py")))
    agent_type = import_script(Path("gentle_ppo.py")).GentlePPO
    config = {"optim.gamma": 0.5, "optim.lr": 0.02, "collector.total_frames": 1536}
    trained = train_briefly(agent_type, config | {"env.max_episode_steps": 16}, env=PaysOne, folder="run")

    rows = [row for row in trained.metrics if "train/effort" in row]
    efforts = np.array([row["train/effort"] for row in rows])
    assert efforts[0] > 0.7 and efforts[-4:].mean() < 0.3
    np.testing.assert_allclose([row["train/price"] for row in rows], np.cumsum(efforts - 0.1), rtol=1e-4)
    assert {row["train/reward"] for row in rows} == {16} and trained.objective == 16
    assert rows[-1]["train/head_loss"] < 0.1 * rows[0]["train/head_loss"]

    agent = trained.policy._agent
    agent.load_state_dict(checkpoint("run")["loop"]["agent"])
    value = agent.head(TensorDict(observation=torch.rand(64, 1))).mean().item()
    assert value == pytest.approx(-efforts[-4:].mean() / (1 - 0.5), rel=0.3)


@pytest.mark.slow
def test_networks():
    follow("networks.md")
    assert statuses() == ["finished"] * 6 and Path("fourier.pt2").is_file()


def test_the_examples_of_extending_are_short():
    blocks = BLOCK.findall((ROOT / "docs/extending.md").read_text())
    assert max(code.count("\n") for _, code in blocks) < 40


@pytest.mark.slow
def test_tasks():
    follow("tasks.md")
    assert statuses() == ["finished"] * 10


CHOICES = re.findall(r"\| `(sotarl train .*)` \|", (ROOT / "docs/choosing.md").read_text())


@pytest.mark.slow
@pytest.mark.parametrize("command", CHOICES)
def test_each_kind_of_task_leads_to_a_command_that_runs(command):
    write_logs()
    observations, actions = np.random.default_rng(0).uniform(-1, 1, (2, 400, 3)).astype(np.float32)
    timeouts = np.arange(400) % 200 == 199
    np.savez("demonstrations.npz", observations=observations, actions=actions[:, :1], timeouts=timeouts)
    run(shlex.split(command))
    assert statuses() == ["finished"]


def test_python():
    follow("python.md")
    assert statuses() == ["finished"]


def test_from_a_csv_file_to_an_onnx_policy(capsys):
    write_logs()
    follow("tables.md")
    lines = capsys.readouterr().out.splitlines()
    from_python, from_onnx = (line for line in lines if line in ("off", "low", "high"))
    assert from_python == from_onnx and statuses() == ["finished"] * 3
    assert "Estimated return" in Path("report/scores.md").read_text()


@pytest.mark.slow
def test_from_a_lerobot_folder_to_an_onnx_policy(monkeypatch):
    copy_lerobot_folder("my_lerobot_folder", monkeypatch)
    follow("demonstrations.md")
    assert statuses() == ["finished"] and Path("arm.onnx").is_file()


def readme_python():
    (code,) = (
        code for language, code in BLOCK.findall((ROOT / "README.md").read_text()) if language == "python"
    )
    return code


def test_the_readmes_five_lines_run(monkeypatch, capsys):
    assert len([line for line in readme_python().splitlines() if line]) == 5
    monkeypatch.setattr(sotarl, "train", train_briefly)
    exec(readme_python(), {})
    assert statuses() == ["finished"] and "'eval/reward'" in capsys.readouterr().out


@pytest.mark.slow
def test_the_readmes_five_lines_solve_cartpole():
    names = {}
    exec(readme_python(), names)
    assert names["run"].objective >= 475


@pytest.mark.slow
def test_the_notebook_stops_early_with_a_policy_that_works(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    notebook = nbformat.read(ROOT / "examples/own_env.ipynb", as_version=4)
    nbclient.execute(notebook, cwd=tmp_path, timeout=600)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert [output for output in outputs if output.get("name") == "stderr"] == []
    assert summary("outputs/puck")["stopped_by"] == "on_log"
    assert metrics("outputs/puck")[-1]["eval/success"] == 1 and Path("outputs/puck/policy.onnx").is_file()


@pytest.mark.slow
def test_tensor_envs():
    follow("tensor-envs.md")
    assert statuses() == ["finished"] * 3 and -50 < summary("puck_run")["objective"] < 0


@pytest.mark.slow
def test_envs():
    follow("envs.md")
    assert statuses() == ["finished"] * (9 + HAS_ENVPOOL) and -50 < summary("slide")["objective"] < 0


@pytest.mark.slow
def test_configuration():
    follow("configuration.md")
    assert statuses() == ["finished"] * 11
    assert any("gamma: 0.98" in file.read_text() for file in Path("outputs").glob("*/*/config.yaml"))


@pytest.mark.slow
def test_policies():
    follow("policies.md")
    for file in (
        "video.mp4",
        "swing.gif",
        "strip.png",
        "policy.onnx",
        "pendulum/videos/episode_000000128.mp4",
    ):
        assert Path(file).stat().st_size > 1000


@pytest.mark.slow
def test_offline(capsys):
    follow("offline.md")
    assert set(statuses()) == {"finished"} and "Starting from" in capsys.readouterr().out


@pytest.mark.slow
def test_runs_and_their_files():
    follow("runs.md")
    follow("formats.md")
    assert statuses() == ["finished"] * 2


@pytest.mark.slow
@pytest.mark.parametrize("page", ["auto.md", "does-not-learn.md", "machines.md", "scaling.md"])
def test_a_page_with_one_run(page):
    follow(page)
    assert set(statuses()) == {"finished"}


@pytest.mark.slow
def test_datasets(monkeypatch):
    steps = random_steps(3, 1)
    np.savez("logs.npz", **steps)
    copy_lerobot_folder("so100_pick", monkeypatch)
    monkeypatch.setenv("MINARI_DATASETS_PATH", "minari")
    run(["sotarl", "train", "sac", "preset=sac/pendulum", "hydra.run.dir=outputs/sac/RUN"])
    obs, actions, rewards, terminals, dones = steps.values()
    columns = {"obs_0": obs[:, 0], "obs_1": obs[:, 1], "action_0": actions[:, 0], "reward": rewards}
    frame = pandas.DataFrame(columns | {"terminated": terminals, "episode": np.arange(400) // 200})
    dones = np.isin(np.arange(400), [150, 399])
    follow("datasets.md", sotarl=sotarl, obs=obs, actions=actions, rewards=rewards, dones=dones, frame=frame)
    assert statuses() == ["finished"] * 5
    for folder in ("expert", "minari/pendulum/mixed-v0", "rule", "random"):
        assert Path(folder, "data/metadata.json").is_file()


def test_building_blocks():
    values, flags = torch.ones(8, 1), torch.zeros(8, 1, dtype=torch.bool)
    after = {"observation": values, "reward": values, "done": flags, "terminated": flags}
    transitions = TensorDict(observation=values, next=after, batch_size=[8])
    names = {"transitions": transitions, "td_error": torch.ones(256), "state_value": values}
    names |= after | {"next_state_value": values}
    exec(BLOCK.search((ROOT / "docs/building-blocks.md").read_text())[2], names)
    assert names["batch"].shape == (256,) and names["advantage"][-1].item() == pytest.approx(0.99)


@pytest.mark.slow
def test_the_readmes_commands(monkeypatch):
    monkeypatch.delitem(sys.modules, "my_envs", raising=False)  # Another page has one of that name.
    Path("my_envs.py").write_text(
        "import gymnasium\ngymnasium.register('Foo-v0', gymnasium.spec('CartPole-v1').entry_point)"
    )
    rows = "".join(f"{n},{n / 2},{-n},{n // 5}\n" for n in range(20))
    Path("my_log.csv").write_text(f"obs,action,reward,episode\n{rows}")
    for words in commands_of(ROOT / "README.md"):
        folder = next(Path("outputs/sac").glob("*"), "")
        run([word.removeprefix(".venv/bin/").replace("outputs/sac/FOLDER", str(folder)) for word in words])
    assert set(statuses()) == {"finished"} and Path("report/scores.md").is_file()


@pytest.mark.slow
@pytest.mark.parametrize("page", SCRIPT_PAGES, ids=lambda page: page.parent.name)
def test_a_scripts_readme(page, monkeypatch):
    np.savez("demonstrations.npz", **random_steps(3, 1))
    with h5py.File("hopper_medium-v2.hdf5", "w") as file:
        file.update(random_steps(11, 3))
    copy_lerobot_folder("my_lerobot_folder", monkeypatch)
    follow(page)
    assert set(statuses()) == {"finished"}


def test_each_offline_command_names_a_dataset():
    """A smoke run makes its own, so the tests above would not notice."""
    checked = 0
    for words in (words for page in PAGES for words in commands_of(page)):
        name = words[2] if words[1] == "train" else Path(words[1]).stem
        if name in SCRIPTS and Script(name).load().config_type.loop == "offline":
            assert any(word.startswith("replay_buffer.dataset=") for word in words), words
            checked += 1
    assert checked > 10


def test_links_lead_to_files_and_headings():
    broken = []
    for page in PAGES:
        for link in re.findall(r"\]\((?!http)([^)]+)\)", BLOCK.sub("", page.read_text())):
            name, _, anchor = link.partition("#")
            target = page.parent / name if name else page
            anchors = [""]
            with contextlib.suppress(OSError, UnicodeDecodeError):
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                anchors += [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
            if not target.exists() or anchor not in anchors:
                broken.append(f"{page.relative_to(ROOT)}: {link}")
    assert broken == []
