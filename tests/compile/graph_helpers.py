"""A tiny agent, and a Compiler for it, so that these tests need no env."""

import copy

import pytest
import torch
from helpers import compose
from torch import nn

from sotarl.common.compile.compiler import Compiler
from sotarl.common.config import CompileConfig


class Learner(nn.Module):
    """Gradient descent on one fixed batch. A subclass changes `loss`, or `extra`, which follows a step."""

    def __init__(self, network=None):
        super().__init__()
        torch.manual_seed(0)
        self.network = network() if network else nn.Linear(3, 2)
        self.register_buffer("batch", torch.randn(6, 3))

    def loss(self):
        return self.network(self.batch).square().mean()

    def trained(self):
        return list(self.parameters())

    def extra(self, loss):
        pass

    def update(self):
        self.train()
        loss = self.loss()
        grads = torch.autograd.grad(loss, self.trained())
        with torch.no_grad():
            for parameter, grad in zip(self.trained(), grads, strict=True):
                parameter.sub_(0.1 * grad)
        self.extra(loss.detach())
        self.eval()
        return loss.detach()


def section(compile, on_gpu=False):
    return CompileConfig(compile=compile, compile_mode=None, cudagraphs=on_gpu and compile)


def compiler_for(agent, requested=True):
    on_gpu = agent.batch.is_cuda
    cfg = compose("sac").model_copy(
        update={"compile": section(True, on_gpu), "device": str(agent.batch.device)}
    )
    return Compiler(cfg, agent, section(requested, on_gpu))


def losses_of(step, count=4):
    torch.manual_seed(1)
    return [step().item() for _ in range(count)]


def assert_trains_as_eager(agent, requested=True):
    """Returns the compiler that it used."""
    twin = copy.deepcopy(agent)
    compiler = compiler_for(agent, requested)
    step = compiler(agent.update)
    compiler.finish()
    assert losses_of(step) == pytest.approx(losses_of(twin.update), rel=1e-4)
    torch.testing.assert_close(agent.state_dict(), twin.state_dict(), rtol=1e-4, atol=1e-5)
    return compiler


def regularised():
    layers = [nn.Linear(3, 8, bias=False), nn.BatchNorm1d(8), nn.Dropout(0.3), nn.Linear(8, 2)]
    return nn.Sequential(*layers)
