"""The tuned path's own kernels for small products, and its shortcut to an earlier run's module."""

import ast
import contextlib

import pytest
import torch
from graph_helpers import Learner, assert_trains_as_eager, compiler_for
from torch import nn

from sotarl.common.compile.compiler import Compiler
from sotarl.common.compile.private import inductor, recall, tuned
from sotarl.common.compile.private.draws import with_own_draw
from sotarl.common.compile.private.epilogues import EPILOGUES, with_epilogues
from sotarl.common.compile.private.kernels import KernelBatch
from sotarl.common.compile.private.products import multiplies_in_bf16, product_source
from sotarl.common.compile.recurrence import unroll
from sotarl.common.compile.rewrites import CPU_REWRITES
from sotarl.common.compile.trace import trace
from sotarl.common.nn.layers import Linear

pytestmark = pytest.mark.skipif(tuned.why_not_tuned() is not None, reason="needs the tuned path")


@pytest.fixture(autouse=True)
def one_thread():
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


def test_products_agree_with_torch_and_write_only_their_result(monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"cpu_name": "AMD EPYC"}, raising=False)
    if product_source(*torch.zeros(3, 8, 8)) is None:
        pytest.skip("needs AVX2")
    operands = [
        # Rows and columns are left over from the tiles.
        (torch.randn(13, 70), torch.randn(70, 83), "bias_relu", 1),
        (torch.randn(37, 5).T, torch.randn(130, 37).T, "relu_gradient", 1),
        (torch.randn(7, 3).expand(2, 7, 3), torch.randn(2, 64, 3).mT, "none", 1),
        (torch.randn(2, 12, 40)[..., ::2], torch.randn(2, 20, 9)[..., 1:3], "none", 1),
        (torch.randn(7, 5), torch.randn(5, 19), "bias_tanh", 1),
        (torch.randn(7, 5), torch.randn(19, 5).T, "tanh_gradient", 1),
        (torch.randn(3, 401, 70), torch.randn(3, 70, 23), "bias_relu", 2),
        (torch.randn(301, 13).T, torch.randn(203, 301).T / 10, "relu_gradient", 3),
        # Few rows, with each layout of the right operand.
        (torch.randn(1, 1030), torch.randn(1030, 83) / 30, "none", 1),
        (torch.randn(2, 3, 37), torch.randn(2, 21, 37).mT, "relu_gradient", 1),
        # In blocks: a weight's gradient, and a long batch. Some of each side is left over.
        (torch.randn(1100, 149).T, torch.randn(1100, 275) / 30, "none", 3),
        (torch.randn(2, 1027, 1030), torch.randn(2, 49, 1030).mT / 30, "bias_relu", 2),
        # A short batch that streams through a large right operand, with each layout.
        (torch.randn(13, 1100), torch.randn(1100, 275) / 30, "bias_relu", 1),
        (torch.randn(32, 275), torch.randn(1100, 275).T / 30, "relu_gradient", 1),
    ]
    kernels = KernelBatch(inductor.CPU_OPTIONS)
    scope = {}
    cases = []
    for left, right, epilogue, threads in operands:
        torch.set_num_threads(threads)
        sums = left @ right
        extra = torch.randn_like(sums[..., :1, :] if epilogue.startswith("bias") else sums)
        extra[..., 0, 1] = torch.nan
        expected = torch.nn.functional.pad(EPILOGUES[epilogue](sums, extra), (1, 1, 1, 1), value=7)
        padded = torch.full_like(expected, 7)
        tensors = (left, right, padded[..., 1:-1, 1:-1], extra)
        cases.append((kernels.add(scope, product_source(*tensors, epilogue), 4), tensors, padded, expected))
    monkeypatch.undo()  # Inductor asks for the CPU's capabilities too.
    for name, tensors, padded, expected in cases:
        scope[name](*tensors)
        torch.testing.assert_close(padded, expected, rtol=1e-5, atol=1e-4, equal_nan=True)


needs_bf16 = pytest.mark.skipif(not multiplies_in_bf16(), reason="needs an AMD CPU with bf16")


@needs_bf16
def test_a_rounding_product_is_that_of_the_operands_in_bf16():
    operands = [
        # Each layout of each operand, with an odd term and with numbers left over from the vectors.
        (torch.randn(13, 71), torch.randn(71, 83), "bias_relu", 1),
        (torch.randn(37, 21).T, torch.randn(130, 37).T, "relu_gradient", 1),
        (torch.randn(7, 1).expand(2, 7, 1), torch.randn(2, 1, 64), "none", 1),
        (torch.randn(3, 401, 64), torch.randn(3, 64, 23), "bias_tanh", 2),
        # In blocks, and streamed.
        (torch.randn(2101, 149).T, torch.randn(2101, 275) / 30, "none", 3),
        (torch.randn(13, 2100), torch.randn(2100, 512) / 30, "bias_relu", 1),
    ]
    kernels, scope, cases = KernelBatch(inductor.CPU_OPTIONS), {}, []
    for left, right, epilogue, threads in operands:
        torch.set_num_threads(threads)
        sums = left.bfloat16().float() @ right.bfloat16().float()
        extra = torch.randn_like(sums[..., :1, :] if epilogue.startswith("bias") else sums)
        tensors = (left, right, torch.zeros_like(sums), extra)
        name = kernels.add(scope, product_source(*tensors, epilogue, may_round=True), 4)
        cases.append((name, tensors, EPILOGUES[epilogue](sums, extra)))
    for name, tensors, expected in cases:
        scope[name](*tensors)
        torch.testing.assert_close(tensors[2], expected, rtol=1e-5, atol=1e-4)


def rounding_products(step):
    """How many products take over their casts. The graph that has them must give about the step's result."""
    graph, inputs = trace(torch.autocast("cpu", torch.bfloat16, cache_enabled=False)(step), CPU_REWRITES)
    fused = with_epilogues(graph, inputs)
    copies = [[tensor.clone() for tensor in inputs] for _ in range(2)]
    results = (fused(*copies[0]), copies[0]), (graph(*copies[1]), copies[1])
    torch.testing.assert_close(*results, rtol=0.02, atol=0.02)
    nodes = fused.graph.find_nodes(op="call_function", target=torch.ops.sotarl.product.default)
    return sum(node.args[4] for node in nodes)


@needs_bf16
def test_a_bf16_product_takes_its_casts_unless_either_side_of_one_changes():
    x, weight, other = torch.rand(3, 40, 40).unbind()
    other = other.clone()

    def changing(tensor):
        rounded = weight.bfloat16()
        turned = rounded.T
        (rounded if tensor is None else tensor).T.mul_(2)
        return (x @ turned).float()

    assert rounding_products(Critics().update) == 8
    assert rounding_products(lambda: changing(other)) == 1
    assert rounding_products(lambda: changing(weight)) == 0
    assert rounding_products(lambda: changing(None)) == 0
    assert rounding_products(lambda: x @ weight / 0.1) == 0


class Critics(Learner):
    """Two members of three layers."""

    def __init__(self):
        super().__init__(lambda: nn.ModuleList(Linear(*pair, 2) for pair in [(17, 41), (41, 35), (35, 1)]))
        self.batch = torch.randn(45, 17)

    def loss(self):
        first, second, head = self.network
        return head(second(first(self.batch).relu()).relu()).square().mean()


def fused_in(step):
    """The epilogues of the step's products. The graph that has them must give the step's result."""
    if product_source(*torch.zeros(3, 8, 8)) is None:
        pytest.skip("needs AVX2")
    graph, inputs = trace(step, CPU_REWRITES)
    fused = with_epilogues(graph, inputs)
    copies = [[tensor.clone() for tensor in inputs] for _ in range(2)]
    torch.testing.assert_close((fused(*copies[0]), copies[0]), (graph(*copies[1]), copies[1]))
    nodes = fused.graph.find_nodes(op="call_function", target=torch.ops.sotarl.product.default)
    return sorted(node.args[3] for node in nodes)


def test_layers_and_their_gradients_get_epilogues():
    assert fused_in(Critics().update) == ["bias_relu"] * 2 + ["none"] * 3 + ["relu_gradient"]


def test_tanh_and_its_gradient_are_epilogues_where_they_alone_use_the_sums():
    x, weight, bias = torch.randn(40, 40), torch.randn(40, 40), torch.randn(40)
    assert fused_in(lambda: (x @ weight + bias).tanh().tanh()) == ["bias_tanh"]
    assert fused_in(lambda: torch.ops.aten.tanh_backward(x @ weight, x)) == ["tanh_gradient"]
    assert not fused_in(lambda: (x @ weight).tanh())
    assert not fused_in(lambda: (sums := x @ weight + bias).tanh() * sums)
    assert fused_in(lambda: (x @ weight + weight @ x).tanh()) == ["bias_tanh"]


def test_a_gradient_that_is_laid_out_as_permuted_activations_stays_alone():
    grad, weight = torch.randn(2, 2, 40, 40)
    activations = torch.randn(40, 2, 40).transpose(0, 1)
    assert not fused_in(lambda: torch.ops.aten.threshold_backward(grad @ weight, activations, 0).tanh())


def test_a_loop_takes_a_tanh_layer_and_a_transposed_weight(monkeypatch):
    def replay(compiler, graph, examples):
        fused = with_epilogues(graph, examples)

        def call(*inputs):
            assert [x.stride() for x in inputs] == [x.stride() for x in examples]  # Inductor counts on it.
            return fused(*inputs)

        return torch.no_grad()(call)

    class Looping(Learner):
        def step(self, state, now):
            return self.network(state * self.gain + now).tanh()

        def loss(self):
            return unroll(self.step, self.batch, [self.batch.expand(4, -1, -1)]).mean()

    monkeypatch.setattr(Compiler, "_compile_graph", replay)
    agent = Looping(lambda: nn.Linear(64, 64))
    agent.batch, agent.gain = torch.randn(8, 64), nn.Parameter(torch.randn(64, 8).T)
    assert type(assert_trains_as_eager(agent).inductor) is tuned.TunedInductor


@pytest.mark.slow
def test_own_draws_are_torchs_and_leave_its_generator_as_it_would():
    sizes = [
        ("randn", [3]),
        ("rand", [5, 7]),
        ("randn", []),
        ("randn", [3, 5]),
        ("randn", [4, 4]),
        ("rand", []),
    ]
    source = "\n".join(
        f"x{i} = torch.ops.aten.{draw}.default({size})" for i, (draw, size) in enumerate(sizes)
    )
    plain = ast.parse(source)
    kernels = KernelBatch(inductor.CPU_OPTIONS)
    scope = {"torch": torch, "empty_strided_cpu": lambda *layout: torch.empty_strided(*layout[:2])}
    own = [part for statement in plain.body for part in with_own_draw(statement, scope, kernels.add)]
    assert len(kernels.waiting) == 5
    results = []
    for statements in (own, plain.body):
        torch.manual_seed(0)
        for _ in range(100):
            exec("\n".join(map(ast.unparse, statements)), scope)
            results += [scope[f"x{i}"] for i in range(len(sizes))]
        results.append(torch.get_rng_state())
    half = len(results) // 2
    assert all(map(torch.equal, results[:half], results[half:]))


def test_a_product_stays_alone_if_its_sums_are_read_or_its_operand_changes():
    x, weight, bias = torch.randn(40, 40), torch.randn(40, 40), torch.randn(40)

    def changes_the_weight():
        sums = x @ weight
        weight.mul_(2)
        return (sums + bias).relu()

    assert fused_in(lambda: (x @ weight + bias).relu()) == ["bias_relu"]
    assert not fused_in(changes_the_weight)
    assert not fused_in(lambda: ((sums := x @ weight) + bias).relu() * sums)
    assert not fused_in(lambda: ((sums := x @ weight) + sums).relu())
    assert not fused_in(lambda: (x @ weight + bias.expand(3, 40, 40)).relu())
    assert not fused_in(lambda: (x @ weight + bias[:, None]).relu())


@pytest.mark.slow
@pytest.mark.parametrize("threads", [1, 2])
def test_a_graph_with_epilogues_calls_only_kernels(threads):
    torch.set_num_threads(threads)
    (step,) = assert_trains_as_eager(Critics()).steps
    if product_source(*torch.zeros(3, 8, 8)) is not None:
        assert not {"sotarl", "extern_kernels"} & set(step.compiled.__code__.co_names)


@pytest.mark.parametrize("name", ["Intel Xeon", "AMD EPYC"])
@pytest.mark.parametrize("vectors", ["AVX2", "AVX512"])
def test_a_large_layers_product_is_ours_on_each_cpu(name, vectors, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"cpu_name": name}, raising=False)
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: vectors)
    assert product_source(*torch.zeros(3, 256, 256)) is not None


@pytest.mark.parametrize("name", ["Intel Xeon", "AMD EPYC"])
def test_a_long_batchs_weight_gradient_is_ours_only_on_amd(name, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"cpu_name": name}, raising=False)
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
    batch = torch.zeros(3072, 64)
    assert (product_source(batch.T, batch, torch.zeros(64, 64)) is None) == ("Intel" in name)


def test_other_products_are_left_to_blas():
    square = torch.zeros(8, 8)
    assert product_source(torch.zeros(8, 2000), torch.zeros(2000, 8), square) is None
    assert product_source(*torch.zeros(3, 8, 8, dtype=torch.bfloat16)) is None
    assert product_source(square, square, square.T) is None
    assert product_source(square, torch.zeros(16, 16)[::2, ::2], square) is None


def test_a_second_run_skips_inductor_unless_its_note_is_damaged(monkeypatch, tmp_path):
    monkeypatch.setattr(recall, "FOLDER", tmp_path)
    compiled = []
    compile_graph = inductor.PlainInductor.compile
    monkeypatch.setattr(
        inductor.PlainInductor, "compile", lambda *args: compiled.append(1) or compile_graph(*args)
    )
    for _ in range(2):
        assert type(assert_trains_as_eager(Learner()).inductor) is tuned.TunedInductor
    assert len(compiled) == 1

    (note,) = tmp_path.iterdir()
    note.write_text(note.read_text()[:20])
    assert_trains_as_eager(Learner())
    assert len(compiled) == 2


def test_graphs_that_differ_in_an_axis_a_layout_or_shared_memory_have_other_notes():
    def note(left, right, axis=0):
        return recall.note_for(*trace(lambda: left.cumsum(axis) + right), {})

    first, second = torch.zeros(4, 4), torch.zeros(4, 4)
    notes = [note(first, second), note(first, second, 1), note(first, second.T), note(first, first.T)]
    assert len(set(notes)) == len(notes)
    assert note(torch.ones(4, 4), second) == notes[0]


@pytest.mark.slow
def test_a_loops_steps_use_our_products_too(monkeypatch):
    if product_source(*torch.zeros(3, 8, 8)) is None:
        pytest.skip("needs AVX2")

    class Looping(Learner):
        def loss(self):
            sequence = self.batch.expand(4, -1, -1)
            return unroll(lambda state, now: self.network(state + now).tanh(), self.batch, [sequence]).mean()

    monkeypatch.setattr("torch._inductor.select_algorithm.extern_kernels.mm", None)
    widths = [(3, 128), (128, 128), (128, 3)]  # Smaller products are fused, and never reach BLAS.
    assert_trains_as_eager(Looping(lambda: nn.Sequential(*(nn.Linear(*pair) for pair in widths))))


@pytest.mark.slow
def test_the_shortcuts_leave_inductors_code_as_it_is(monkeypatch, tmp_path):
    wide, narrow = torch.randn(16, 64), torch.randn(64, 3)

    def step():  # Its loops have one axis or two, with and without a tail.
        sums = (wide.relu() @ narrow).sum(0), wide.sum(0)[1:], (wide[:, :3].T * narrow[:3, :1]).sum(1)
        return torch.cat([*sums, (narrow.T.contiguous() * wide[0]).flatten()[::2].repeat(2)])

    def code(name):
        monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / name))
        compiler_for(Learner())(step)()
        (module,) = (tmp_path / name).glob("*/*.py")
        return module.read_text().partition("\n")[2]  # The first line counts the graphs so far.

    quick = code("quick")
    monkeypatch.setattr(tuned, "taking_shortcuts", contextlib.nullcontext)
    assert "Vectorized" in quick and code("plain") == quick
