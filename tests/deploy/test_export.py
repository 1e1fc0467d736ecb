"""`sotarl export` against `load_policy`, on observations from the envs."""

import functools
import json
import operator
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import onnx
import own_encoders
import pytest
import torch
from deploy_envs import ACTIONS
from gymnasium import spaces
from helpers import ALGORITHMS, budget, compose, small_task, train

import sotarl
from sotarl.common.envs.make import make_single_env
from sotarl.common.envs.spaces import read_spaces
from sotarl.deploy import program
from sotarl.deploy.export import export_agent
from sotarl.policy.saved import SavedPolicy
from sotarl.scripts import Script

RECURRENT = {"flow_bc", "dt", "online_dt", "dreamer", "dreamer_v3", "mappo"}
BOTH, PT2, SLOW = ("pt2", "onnx"), ("pt2",), pytest.mark.slow  # Converting to ONNX takes seconds.
SHORT = ["logger.eval_iter=1000", "logger.num_test_episodes=1", "env.normalize_observation=true"]

# What a colleague would write: the steps one by one, and then all of them as one batch.
REPLAY = """
steps = dict(np.load("steps.npz"))
first, recurrent = steps.pop("first"), state_size is not None
if not recurrent:
    del steps["reward"]
actions, states = [], []
for index, starts in enumerate(first):
    inputs = {name: values[index : index + 1] for name, values in steps.items()}
    if recurrent:
        inputs["state"] = np.zeros((1, state_size), np.float32) if starts else outputs["next_state"]
        states.append(inputs["state"])
    outputs = run(inputs)
    actions.append(outputs["action"])
together = run(steps | ({"state": np.concatenate(states)} if recurrent else {}))["action"]
np.savez("actions.npz", np.concatenate(actions), together)
"""
IN_ONNXRUNTIME = f"""
import sys, numpy as np, onnxruntime
session = onnxruntime.InferenceSession("policy.onnx")
assert all(value.shape[0] == "batch" for value in session.get_inputs() + session.get_outputs())
state_size = {{value.name: value.shape[-1] for value in session.get_inputs()}}.get("state")
run = lambda inputs: dict(zip([value.name for value in session.get_outputs()], session.run(None, inputs)))
{REPLAY}
assert not {{"torch", "sotarl"}} & set(sys.modules)
"""


def play(run, paths, env_config=None, **options):
    """Saves 100 steps of the original policy, and returns its actions."""
    env = make_single_env(env_config or SavedPolicy(run).build_agent().cfg.env)
    policy = sotarl.load_policy(run, **options)
    rows = []
    actions = []
    done = True
    for step in range(100):
        if done:
            observation = env.reset(seed=step)[0]
            reward = 0.0
            policy.reset()
        row = {"first": done, "reward": np.float32(reward)}
        for name, path in paths.items():
            value = np.array(functools.reduce(operator.getitem, path, observation))
            row[name] = value.astype(np.float32) if value.dtype.kind == "f" else value
        rows.append(row)
        actions.append(policy(observation, reward))
        observation, reward, terminated, truncated, _ = env.step(actions[-1])
        done = terminated or truncated
    env.close()
    np.savez("steps.npz", **{name: [row[name] for row in rows] for name in rows[0]})
    return np.array(actions)


def replay_pt2():
    exported = torch.export.load("policy.pt2")
    module = exported.module()
    state = exported.example_inputs[0][0].get("state")

    def run(inputs):
        outputs = module({name: torch.from_numpy(inputs[name]) for name in reversed(inputs)})
        return {name: value.numpy() for name, value in outputs.items()}

    exec(REPLAY, {"np": np, "run": run, "state_size": None if state is None else state.shape[1]})


def replay_onnx():
    subprocess.run([sys.executable, "-c", IN_ONNXRUNTIME], check=True)


def assert_exports_match(command, run, *overrides, formats=BOTH, **options):
    wanted = None
    for suffix in formats:
        said = command("export", run, "-o", f"policy.{suffix}", *overrides)
        if suffix == "pt2":
            files = {"sotarl": ""}
            torch.export.load("policy.pt2", extra_files=files)
        else:
            files = {entry.key: entry.value for entry in onnx.load("policy.onnx").metadata_props}
        metadata = json.loads(files["sotarl"])
        assert metadata["format_version"] == 1
        wanted = play(run, metadata["observation_paths"], **options) if wanted is None else wanted
        replay_pt2() if suffix == "pt2" else replay_onnx()
        for got in np.load("actions.npz").values():
            assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
            np.testing.assert_allclose(got, wanted, atol=1e-4)
    return said


@pytest.mark.parametrize(
    ("name", "formats"),
    [("ddpg", BOTH), ("dt", PT2), ("dreamer", PT2)]
    + [pytest.param(name, BOTH, marks=SLOW) for name in ALGORITHMS if name != "ddpg"],
)
def test_every_algorithm_exports(name, formats, sotarl_command):
    offline = hasattr(compose(name).optim, "gradient_steps")
    train(name, "run", *small_task(name), *SHORT, *["optim.gradient_steps=16"] * offline)
    said = assert_exports_match(sotarl_command, "run", formats=formats)
    assert ("next_state" in said) == (name in RECURRENT)

    saved = torch.load("run/policy.pt")["weights"]
    exported = torch.export.load("policy.pt2")
    tensors = [*exported.constants.values(), *exported.state_dict.values()]
    acting = [
        value
        for key, value in saved.items()
        if not any(part in key for part in ("decoder", "world_model.reward", "discount", "prior", "critic"))
    ]
    assert 0 < sum(x.untyped_storage().nbytes() for x in tensors) <= sum(x.nbytes for x in acting) + 64
    for suffix in formats:
        assert str(Path(program.__file__).parent).encode() not in Path(f"policy.{suffix}").read_bytes()


@pytest.mark.parametrize(
    ("action", "formats"), [("box", PT2), *(pytest.param(action, BOTH, marks=SLOW) for action in ACTIONS)]
)
def test_nested_observations_and_every_kind_of_action(action, formats, sotarl_command):
    train("a2c", "run", "env.name=deploy_envs:Mixed-v0", f"env.kwargs.action={action}", *SHORT)
    said = assert_exports_match(sotarl_command, "run", formats=formats)
    assert "observation_arm_0: float32 [batch, 2, 2]" in said and "observation_arm_0_: int64" in said
    assert "observation_camera: uint8 [batch, 8, 8, 3]" in said


@pytest.mark.parametrize(
    ("name", "formats"),
    [("sac", PT2), *(pytest.param(name, BOTH, marks=SLOW) for name in ("crossq", "ppo", "dt", "dreamer"))],
)
def test_an_own_encoder_with_batch_norm_dropout_and_len(name, formats, sotarl_command):
    own = ["network.encoder=own_encoders:Awkward", "network.layer_norm=true"]
    train(name, "run", *small_task(name), *SHORT, *own, budget(name, 136))
    assert_exports_match(sotarl_command, "run", formats=formats)


@pytest.mark.slow
@pytest.mark.parametrize("encoder", ["own_encoders:MixedReader", "mlp", "impala"])
def test_encoders_of_nested_observations(encoder, sotarl_command):
    train("a2c", "run", "env.name=deploy_envs:Mixed-v0", f"network.encoder={encoder}", *SHORT)
    assert_exports_match(sotarl_command, "run")


def make_ppo(observation_space, action_space, encoder="auto"):
    cfg = compose("ppo")
    cfg = cfg.model_copy(update={"network": cfg.network.model_copy(update={"encoder": encoder})})
    return Script("ppo").load()(cfg, read_spaces(observation_space, action_space))


@pytest.mark.parametrize("suffix", ["pt2", pytest.param("onnx", marks=SLOW)])
def test_an_agent_in_memory_with_a_dict_action_is_exported_and_left_alone(suffix, tmp_path):
    actions = spaces.Dict(gear=spaces.Discrete(3, start=-1), lamps=spaces.MultiBinary(2))
    agent = make_ppo(spaces.Box(-1, 1, (3,)), actions, own_encoders.Awkward).train()
    generator = torch.get_rng_state()
    said = export_agent(agent, tmp_path / f"policy.{suffix}")
    assert "action_gear: int64 [batch]" in said and "action_lamps: int8 [batch, 2]" in said
    assert agent.training and agent.model.network.layers[0].weight.requires_grad
    assert torch.equal(torch.get_rng_state(), generator) and "len" not in vars(own_encoders)


def test_an_encoder_that_cannot_be_exported_is_one_message(tmp_path):
    class Branching(own_encoders.Awkward):
        def forward(self, batch):
            return batch if batch.sum() > 0 else -batch

    agent = make_ppo(spaces.Box(-1, 1, (3,)), spaces.Discrete(2), Branching)
    with pytest.raises(sotarl.UserError, match="reads no tensor's value"):
        export_agent(agent, tmp_path / "policy.pt2")
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("name", ["dqn", "dreamer"])
def test_stacked_images(name, sotarl_command):
    pixels = ["env.from_pixels=true", "env.image_size=36", "env.frame_stack=2", "replay_buffer.size=500"]
    train(name, "run", *small_task(name), *SHORT, *pixels)
    assert "uint8 [batch, 2, 36, 36, 3]" in assert_exports_match(sotarl_command, "run")


@pytest.mark.slow
def test_a_transformer_with_no_env_and_another_target(sotarl_command):
    random = np.random.default_rng(0)
    with h5py.File("data.hdf5", "w") as file:
        file["observations"] = random.normal(size=(200, 3))
        file["rewards"] = random.normal(size=200)
        file["actions"] = random.uniform(-2, 2, (200, 1)).astype(np.float32)
        file["terminals"] = file["timeouts"] = np.arange(200) % 20 == 19
    train("dt", "run", "replay_buffer.dataset=data.hdf5")
    env = SavedPolicy("run").build_agent().cfg.env
    assert env.name is None
    pendulum = env.model_copy(update={"name": "Pendulum-v1"})
    assert_exports_match(
        sotarl_command, "run", "loss.target_return=-900", env_config=pendulum, target_return=-900
    )


def test_refusals_leave_the_old_file(sotarl_command, monkeypatch):
    train("a2c", "run", "env.name=Pendulum-v1", *SHORT)
    for name in ("old.pt2", "old.onnx"):
        Path(name).write_text("another program's model")
        assert "is not an export" in sotarl_command("export", "run", "-o", name, fails=True)
        assert Path(name).read_text() == "another program's model"
        Path(name).write_text("")
    sotarl_command("export", "run", "-o", "old.pt2")
    old = Path("old.pt2").read_bytes()
    assert "ends in .onnx or .pt2" in sotarl_command("export", "run", "-o", "run/policy.pt", fails=True)
    assert "Name its file with -o" in sotarl_command("export", "run", "new.onnx", fails=True)
    decode = program._decode
    monkeypatch.setattr(program, "_decode", lambda spec, action: decode(spec, action) + 0.01)
    assert "action differs" in sotarl_command("export", "run", "-o", "old.pt2", fails=True)
    assert Path("old.pt2").read_bytes() == old
