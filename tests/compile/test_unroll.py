"""`unroll` gives eager's gradients, whatever its step uses."""

import pytest
import torch
from graph_helpers import Learner, assert_trains_as_eager
from torch import nn

from sotarl.common.compile.recurrence import unroll
from sotarl.common.nn.layers import Linear


class Memory(Learner):
    def __init__(self, added):
        super().__init__(lambda: nn.Linear(3, 3))
        self.cell = nn.Linear(3, 3)
        self.added = added()
        self.register_buffer("sequence", torch.randn(5, 6, 3))

    def step(self, state, now):
        return self.added(self.cell(state) + now).tanh()

    def loss(self):
        return unroll(self.step, self.batch, [self.network(self.sequence)]).square().mean()


class DoubledInTraining(nn.Module):
    def forward(self, x):
        return 2 * x if self.training else x


@pytest.mark.parametrize("added", [lambda: nn.Linear(3, 3), DoubledInTraining])
def test_an_added_layer_learns_and_the_step_is_compiled_once(added, replayed):
    assert_trains_as_eager(Memory(added).eval())
    assert len(replayed) == 3  # The update, and one step each way.


@pytest.mark.parametrize("added", [nn.Dropout, lambda: nn.BatchNorm1d(3), lambda: nn.GRUCell(3, 3)])
def test_a_step_may_draw_noise_and_write_in_place(added, replayed):
    assert_trains_as_eager(Memory(added).eval())


def test_a_step_may_close_over_a_result_and_ignore_an_input(replayed):
    class Conditioned(Memory):
        def loss(self):
            context = self.network(self.batch)
            first = unroll(lambda state, now: self.step(state, context), self.batch, [self.sequence])
            return unroll(lambda state, _: self.step(state, 1), self.batch, [first]).mean() + first.mean()

    assert_trains_as_eager(Conditioned(lambda: nn.Linear(3, 3)))


def test_gradients_that_the_update_does_not_use_are_not_computed(replayed):
    class OnlyTheAddedLayer(Memory):
        def trained(self):
            return list(self.added.parameters())

    compiler = assert_trains_as_eager(OnlyTheAddedLayer(lambda: nn.Linear(3, 3)))
    (loop,) = compiler.steps[0].loops
    # The state's gradient, and those of the added layer's weight and bias.
    assert len(loop.backward_graph.graph.output_node().args[0]) == 3


class Wide(Learner):
    """Two rows against 16 units, in each kind of layer that a step may hold."""

    def __init__(self):
        super().__init__(lambda: nn.Linear(3, 16))
        self.cell = nn.Linear(16, 16)
        self.ours = Linear(16, 16)
        self.members = Linear(16, 16, ensemble=2)
        self.used_twice = nn.Linear(16, 16)
        self.register_buffer("sequence", torch.randn(5, 2, 3))

    def step(self, state, now):
        state = self.members(self.ours(self.cell(state) + now).tanh()).mean(0)
        return self.used_twice(self.used_twice(state).tanh())

    def loss(self):
        inputs = self.network(self.sequence)
        return unroll(self.step, inputs[0], [inputs]).square().mean()


def test_a_wide_layers_gradient_is_one_product_over_all_steps(replayed):
    compiler = assert_trains_as_eager(Wide())
    assert len(compiler.steps[0].loops[0].deferred) == 3


def test_a_loop_without_gradients_has_no_backward_graph_and_keeps_nothing(replayed):
    class Imagining(Memory):
        def trained(self):
            return list(self.added.parameters())

        def loss(self):
            with torch.no_grad():
                states = unroll(self.step, self.batch, [self.sequence])
            return self.added(states).square().mean()

    compiler = assert_trains_as_eager(Imagining(lambda: nn.Linear(3, 3)))
    assert len(replayed) == 2 and not compiler.steps[0].loops[0].tape


@pytest.mark.slow
def test_a_compiled_loop_sees_weights_that_its_update_has_already_changed():
    class Twice(Memory):
        def update(self):
            return super().update() + super().update()

    assert_trains_as_eager(Twice(lambda: nn.Linear(3, 3)))
