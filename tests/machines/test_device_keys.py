"""The keys that choose where a run computes and stores, and in what precision."""

import pytest
import torch
from helpers import budget, checkpoint, compose, train

from sotarl.common.compile import machine
from sotarl.common.errors import NonFiniteError, UserError
from sotarl.scripts import Script
from sotarl.settings.compose import from_overrides
from sotarl.sweeps.identity import JobIdentity

GPU = torch.device("cuda:0")


@pytest.fixture
def mock_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(torch.cuda, "set_device", lambda device: None)
    monkeypatch.setattr(machine, "_gpu_problem", lambda gpu: None)


@pytest.mark.parametrize(
    ("typed", "device"),
    [
        (["preset=sac/pendulum"], "cpu"),
        (["preset=sac/pendulum", "device=cuda"], "cuda:0"),
        (["preset=sac/pendulum", "optim.device=cuda"], "cuda:0"),
        ([], "cuda:0"),
    ],
)
def test_a_cpu_sized_preset_stays_on_the_cpu_unless_told(mock_gpu, typed, device):
    config = from_overrides(Script("sac"), typed)
    assert str(machine.choose_device(config["device"])) == device


def test_tf32_is_on_only_during_a_gpu_run(mock_gpu):
    for precision, device, allowed in [
        ("tf32", GPU, True),
        ("fp32", GPU, False),
        ("tf32", machine.choose_device("cpu"), False),
    ]:
        with machine.torch_settings(1, device, precision):
            assert torch.backends.cuda.matmul.allow_tf32 is allowed
        assert not torch.backends.cuda.matmul.allow_tf32


def test_a_buffer_on_the_cpu_rules_out_cuda_graphs(mock_gpu):
    def uses_cuda_graphs(*overrides):
        return machine.resolve_auto(compose("sac", "device=cuda", *overrides), None).compile.cudagraphs

    assert uses_cuda_graphs("compile.cudagraphs=auto")
    assert not uses_cuda_graphs("compile.cudagraphs=auto", "replay_buffer.device=cpu")
    with pytest.raises(UserError, match=r"replay_buffer\.device=cpu"):
        uses_cuda_graphs("compile.cudagraphs=true", "replay_buffer.device=cpu")


def test_on_a_cpu_neither_key_changes_the_numbers_and_a_resume_may_move_the_buffer(tmp_path, capsys):
    train("dqn", tmp_path / "plain", budget("dqn", 256))
    train("dqn", tmp_path / "keys", budget("dqn", 192), "precision=tf32")
    train("dqn", tmp_path / "keys", budget("dqn", 256), "precision=tf32", "replay_buffer.device=cpu")
    assert "On a CPU it is the same as fp32" in capsys.readouterr().out
    weights = [checkpoint(tmp_path / name)["loop"]["agent"] for name in ("plain", "keys")]
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def test_a_loss_that_is_not_finite_saves_nothing_although_the_weights_are(tmp_path, monkeypatch):
    dqn = Script("dqn").load()

    def update(agent, batch, update=dqn.update):
        return update(agent, batch) | {"planted": torch.where(agent.frames > 150, torch.inf, 0)}

    monkeypatch.setattr(dqn, "update", update)
    seldom = ["logger.log_iter=1000", "logger.eval_iter=1000", "checkpoint.interval=64"]
    with pytest.raises(NonFiniteError, match="planted is non-finite"):
        train("dqn", tmp_path, budget("dqn", 256), *seldom)
    assert checkpoint(tmp_path)["loop"]["collector"]["frames"] == 128


def test_a_sweep_from_before_presets_named_a_device_keeps_its_jobs(tmp_path):
    def job(*typed):
        return JobIdentity(Script("sac"), compose("sac", "preset=sac/pendulum", *typed), [], {})

    earlier = job("device=null")
    entry = {"swept": ["preset", "seed"], "loose": earlier.changeable, "settings": earlier.digest, "code": {}}
    del entry["loose"]["replay_buffer.device"]
    assert job("device=cpu").owns(entry, tmp_path, ["preset", "seed"])
