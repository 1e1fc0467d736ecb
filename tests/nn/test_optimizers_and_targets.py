"""Frozen weights, hooks, resets, and what a target network follows."""

import copy
import functools

import pytest
import torch
from gymnasium import spaces
from own_encoders import Awkward
from torch import nn

from sotarl.common.config import OptimConfig
from sotarl.common.errors import UserError
from sotarl.common.nn.batch_renorm import BatchRenorm
from sotarl.common.nn.networks import MLP, add_layer_norm, frozen_copy, polyak_update, reinitialize
from sotarl.common.nn.optim import LAMB, Adam, AdamW, RMSProp
from sotarl.common.nn.radam import RAdam

OPTIM = OptimConfig(lr=0.1, anneal_lr=False, gamma=0.9, max_grad_norm=0.5)
OPTIMIZERS = [
    functools.partial(Adam, weight_decay=0.1),
    functools.partial(RMSProp, decay=0.9, eps=0.1, centered=True, initial=1.0),
    functools.partial(AdamW, decay=0.1, warmup=2),
    functools.partial(LAMB, decay=0.1, warmup=2),
    RAdam,
]


@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize("make", OPTIMIZERS)
def test_frozen_and_unused_parameters_are_left_alone(make, traced, monkeypatch):
    monkeypatch.setattr(torch.compiler, "is_compiling", lambda: traced)
    frozen, unused, used, alone = (nn.Parameter(torch.ones(2)) for _ in range(4))
    frozen.requires_grad_(False)
    optimizer = make([frozen, unused, used], OPTIM)
    reference = make([alone], OPTIM)
    for _ in range(3):
        optimizer.minimize((frozen * used).square().sum())
        reference.minimize(alone.square().sum())
    assert frozen.tolist() == unused.tolist() == [1, 1]
    assert used.tolist() == alone.tolist() != [1, 1]
    assert torch.equal(optimizer.state_dict()["squares.2"], reference.state_dict()["squares.0"])


def test_a_torch_without_its_private_kernels_takes_the_same_step(monkeypatch):
    def step():
        weight = nn.Parameter(torch.tensor([1.0, -2.0]))
        Adam([weight], OPTIM, eps=0.1).minimize(weight.square().sum())
        return weight

    expected = step()
    for name in ("_foreach_norm", "_foreach_mul", "_fused_adam_"):
        monkeypatch.delattr(torch, name)
    torch.testing.assert_close(step(), expected)


def test_a_loss_for_another_optimiser_is_refused():
    mine = nn.Parameter(torch.ones(()))
    other = nn.Parameter(torch.ones(()))
    with pytest.raises(UserError, match="uses none of its parameters"):
        Adam([mine], OPTIM).minimize(2 * other)


@pytest.mark.parametrize("make", OPTIMIZERS)
def test_a_separate_rate_scales_only_its_own_parameters(make):
    slow = nn.Parameter(torch.ones(()))
    usual = nn.Parameter(torch.ones(()))
    optimizer = make([slow, usual], OPTIM)
    optimizer.set_separate_rate([slow], OPTIM.model_copy(update={"lr": 0.025}))
    optimizer.minimize(slow + usual)
    assert 1 - slow.item() == pytest.approx((1 - usual.item()) / 4, rel=1e-3)
    assert usual.item() < 1


def test_a_hook_follows_each_step():
    weight = nn.Parameter(torch.zeros(()))
    optimizer = Adam([weight], OPTIM)
    optimizer.after_step(lambda: weight.clamp_(max=0.15))
    values = []
    for _ in range(2):
        optimizer.minimize(-weight)
        values.append(weight.item())
    assert values == pytest.approx([0.1, 0.15])


@pytest.mark.parametrize("make", OPTIMIZERS)
def test_a_reset_optimiser_is_a_new_one(make):
    weight = nn.Parameter(torch.ones(2))
    optimizer = make([weight], OPTIM)
    optimizer.minimize(weight.sum())
    state = optimizer.state_dict()
    optimizer.reset()
    torch.testing.assert_close(state, make([weight], OPTIM).state_dict())


def test_reinitialize_gives_new_weights_in_place_but_not_to_frozen_layers():
    def build():
        modules = nn.ModuleList(
            [MLP(3, [4], 1, "relu"), BatchRenorm((1, 3), 0), Awkward(spaces.Box(0, 1, (3,)))]
        )
        add_layer_norm(modules)
        return modules

    network = build()
    state = network.state_dict()
    for value in state.values():
        value.fill_(7)
    reinitialize(network)
    for key, value in state.items():
        assert (value == 7).all() if "frozen" in key else (value.abs() <= 1).all(), key


def test_a_target_stays_in_eval_mode():
    agent = nn.ModuleDict({"network": nn.Sequential(nn.Dropout())})
    agent["target"] = frozen_copy(agent["network"])
    for each in (agent, copy.deepcopy(agent)):
        each.train()
        assert each["network"][0].training and not each["target"][0].training


@pytest.mark.parametrize(
    ("when", "share"), [(None, 0.25), (torch.tensor(True), 0.25), (torch.tensor(False), 0)]
)
def test_a_target_follows_buffers(when, share):
    source = nn.BatchNorm1d(1, momentum=1.0)
    source.register_buffer("bound", torch.tensor(-torch.inf, dtype=torch.float64))
    target = frozen_copy(source)
    source(torch.tensor([[3.0], [5.0]]))
    polyak_update(target, source, 0.75, when)
    assert target.running_mean.item() == 4 * share
    assert target.num_batches_tracked.item() == (share > 0)
    assert target.bound.item() == -torch.inf
