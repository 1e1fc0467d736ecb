"""What a run keeps of a user's script, and an encoder that is given as an object."""

import functools
import sys
import types
from pathlib import Path

import pytest
import torch
from python_envs import SMOKE, make_walk
from torch import nn

import sotarl
from sotarl.deploy.scoring import score_policy
from sotarl.scripts import Script

SHORT = SMOKE | {"collector.total_frames": 64, "collector.frames_per_batch": 64, "optim.lr": 0.01}
# A text that this file held would be no secret.
SECRET, PIN = "made-up-secret".upper(), "86420975"
HEADER = """
import argparse, functools, os, sys
import numpy as np, sotarl, torch
from python_envs import Walk
from sotarl.algos.ppo.ppo import PPO
from torch import nn

class Scaled(nn.Module):
    def __init__(self, space=None, gain=1, token=None):
        super().__init__()
        self.gain = gain

    def forward(self, batch):
        return self.gain * SCALE * batch

SCALE = 1
def make():
    return Walk(pay=PAY)

PAY = 1
"""
PARSER = """
parser = argparse.ArgumentParser()
parser.add_argument("word")
parser.add_argument("--gain", type=int)
parser.add_argument("--pin", type=int, default=os.environ["PIN"])
args, _ = parser.parse_known_args()
"""


@pytest.fixture
def script(tmp_path, monkeypatch):
    """Runs a text as `__main__`, and gives its globals."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TOKEN", SECRET)
    monkeypatch.setenv("PIN", PIN)
    Path("token.txt").write_text(SECRET)

    def train(encoder, agent_type="ppo", env=make_walk, folder="run"):
        return sotarl.train(agent_type, SHORT | {"network.encoder": encoder}, env=env, folder=folder)

    def run(text):
        file = tmp_path / "script.py"
        file.write_text(HEADER + text)
        main = types.ModuleType("__main__")
        vars(main).update(__file__=str(file), SHORT=SHORT, train=train, Script=Script)
        with monkeypatch.context() as running:
            running.setitem(sys.modules, "__main__", main)
            running.setattr(sys, "argv", [str(file), SECRET, str(len(SECRET)), f"--gain={len(PIN) + 29}"])
            exec(compile(HEADER + text, file, "exec"), vars(main))
        # As in another process, whose classes these are not.
        for value in vars(main).values():
            if isinstance(value, type) and value.__module__ == "__main__":
                value.__name__ = value.__qualname__ = "Gone"
        return types.SimpleNamespace(**vars(main))

    return run


def assert_no_secret():
    for file in filter(Path.is_file, Path("run").rglob("*")):
        content = file.read_bytes() + (repr(torch.load(file)).encode() if file.suffix == ".pt" else b"")
        assert SECRET.encode() not in content and PIN.encode() not in content, file


@pytest.mark.parametrize(
    "text",
    [
        "SCALE = torch.ones(1)\nSCALE[0] = 1 / 8\nSCALE *= 3\nrun = train(Scaled)",
        "for power in range(3, 5):\n    SCALE = 2**-power\nrun = train(Scaled)",
        "def main():\n    gain = 7\n    return train(functools.partial(Scaled, gain=gain))\nrun = main()",
        "SCALE = 1 / float(sys.argv[2])\nrun = train(Scaled)",
        PARSER + "SCALE = 1 / args.gain\nrun = train(functools.partial(Scaled, gain=args.gain))",
        PARSER
        + "class Net(Scaled):\n    def forward(self, x):\n        return x / args.gain\nrun = train(Net)",
        "net = nn.Sequential(Scaled(gain=7), nn.Linear(1, 4))\nrun = train(net)",
        "run = sotarl.train('ppo', SHORT | {'network.encoder': Scaled(gain=7)}, env=make, folder='run')",
    ],
)
def test_the_saved_code_gives_the_same_actions(text, script):
    run = script(text).run
    assert_no_secret()
    assert sotarl.load_policy("run", trust=True)([0.5]) == run.policy([0.5])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("SCALE = torch.ones(1)\nSCALE.mul_(8)\ntrain(Scaled)", "would not act as it did"),
        ("SCALE = 1 / len(sys.argv[1])\ntrain(Scaled)", "at `SCALE = 1 / len.*IndexError.*--script PATH"),
        (PARSER + "SCALE = 1 / args.pin\ntrain(Scaled)", "at `SCALE = 1 / args.pin`.*--script PATH"),
        ("train(functools.partial(Scaled, token=os.environ['TOKEN']))", "encoder=ENCODER"),
    ],
)
def test_a_policy_that_the_source_does_not_give_is_refused(text, message, script):
    script(text)
    assert_no_secret()
    with pytest.raises(sotarl.UserError, match=message):
        sotarl.load_policy("run", trust=True)


SECRETS = """
TOKEN, PIN = os.environ["TOKEN"], int(os.environ["PIN"])
with open("token.txt") as file:
    KEY = file.read()
OPTIONS = {"key": KEY, "pay": 1}
OPTIONS.update(pay=3)

def make():
    assert TOKEN == OPTIONS["key"] and PIN > 0
    return Walk(pay=OPTIONS["pay"])

class Own(PPO):
    token = os.environ["TOKEN"]
    pin = PIN

encoder = functools.partial(Scaled, token=TOKEN)
run = train(encoder, Own, make)
"""


def test_a_value_from_outside_is_read_again_and_never_stored(script, monkeypatch):
    run = script(SECRETS).run
    run.export("run/policy.pt2")
    assert_no_secret()
    assert score_policy("run", [], None, True)["eval/reward"] == run.objective
    monkeypatch.delenv("TOKEN")
    with pytest.raises(sotarl.UserError, match=r"KeyError\('TOKEN'\).*environment variables"):
        sotarl.load_policy("run", trust=True)


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("for word in [os.environ['PIN']]:\n    PAY = int(word)\n", "PAY"),
        (PARSER + "PAY = len(args.word) / 9\n", "args.word"),
    ],
)
def test_an_env_is_not_built_with_another_value(text, name, script):
    script(text + "train('auto', env=make)")
    code = Path("run/saved_code/script.py").read_text()
    assert PIN not in code and SECRET not in code
    with pytest.raises(sotarl.UserError, match=f"depends on {name}"):
        score_policy("run", [], None, True)


@pytest.mark.filterwarnings("ignore:.*has no probe")
def test_a_policy_with_no_probe_says_so(script, monkeypatch):
    monkeypatch.setattr("sotarl.common.run.probe.act_and_record", lambda *_: 1 / 0)
    with pytest.warns(UserWarning, match="will load unchecked.*ZeroDivisionError"):
        script("train('auto')")
    with pytest.warns(UserWarning, match="has no probe"):
        sotarl.load_policy("run")


def test_a_hash_follows_numbers_but_no_password(script, monkeypatch):
    text = SECRETS.replace("run = train(encoder, Own, make)", "record = Script.of_class(Own).algorithm")
    text += "hashed = record(encoder, 'make').script_hash"
    first = script(text).hashed
    monkeypatch.setenv("TOKEN", "rotated")
    assert script(text).hashed == first
    assert script(text.replace("pay=3", "pay=4")).hashed != first
    monkeypatch.setenv("PIN", "1357")
    assert script(text).hashed != first


def test_a_hash_follows_only_the_options_that_the_code_reads(script, monkeypatch):
    def hashed(pin, option):
        monkeypatch.setenv("PIN", pin)
        text = f"{PARSER}PAY = args.{option}\nhashed = Script('ppo').algorithm('auto', 'make').script_hash"
        return script(text).hashed

    assert hashed("1357", "gain") == hashed("2468", "gain") and hashed("1357", "pin") != hashed("2468", "pin")


class Tuned(nn.Module):
    def __init__(self, space, backbone):
        super().__init__()
        self.backbone = backbone

    def forward(self, batch):
        return self.backbone(batch).tanh()


@pytest.mark.parametrize("form", ["class", "partial", "module"])
def test_each_network_run_and_policy_has_its_own_backbone(form, tmp_path):
    backbone = nn.Linear(1, 8)
    untouched = backbone.weight.clone()

    class Holder(Tuned):
        def __init__(self, space):
            super().__init__(space, backbone)

    forms = {"class": Holder, "partial": functools.partial(Tuned, backbone=backbone), "module": backbone}
    config = SHORT | {"network.encoder": forms[form]}
    first, second = (sotarl.train("ppo", config, env=make_walk, folder=tmp_path / name) for name in "ab")
    loaded = sotarl.load_policy(first.folder, encoder=forms[form])
    assert first.policy([1]) == second.policy([1]) == loaded([1])
    weights = [value for value in loaded._agent.model.parameters() if value.shape == untouched.shape]
    assert torch.equal(backbone.weight, untouched) and len(weights) == 2
    saved = torch.load(first.folder / "policy.pt")["weights"]
    actor, critic = (value for value in saved.values() if value.shape == untouched.shape)
    assert not torch.equal(actor, critic) and not torch.equal(actor, untouched)


NAMED = functools.partial(Tuned, backbone=nn.Linear(1, 8))


class Wide(nn.Linear):
    def __init__(self, space, width):
        super().__init__(1, width)


@pytest.mark.parametrize("encoder", [f"{__name__}:NAMED", functools.partial(Wide, width=5)])
def test_a_partial_from_a_module_loads_with_trust_and_trains_on(encoder, tmp_path):
    config = SHORT | {"network.encoder": encoder}
    run = sotarl.train("ppo", config, env=make_walk, folder=tmp_path / "run")
    with pytest.raises(sotarl.UserError, match="If you trust"):
        sotarl.load_policy(run.folder)
    assert sotarl.load_policy(run.folder, trust=True)([1]) == run.policy([1])
    for keys, folder in (({"pretrained": run.folder}, "next"), ({"collector.total_frames": 128}, "run")):
        later = sotarl.train("ppo", config | keys, env=make_walk, folder=tmp_path / folder)
        assert later.policy([1]) != run.policy([1])
