"""The estimators against a float64 loop and against TorchRL."""

import inspect
import itertools
import tracemalloc

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch._dynamo.testing import CompileCounterWithBackend
from torch.utils._python_dispatch import TorchDispatchMode
from torchrl.objectives.value import functional

from sotarl.common import gae
from sotarl.common.compile.trace import trace
from sotarl.common.errors import UserError

# A value that needs gradients takes the general path, the one that compiled and GPU calls take too.
both_paths = pytest.mark.parametrize("general", [False, True], ids=["numpy", "general"])
TRACED = [name for name in gae.__all__ if not name.startswith("td0")]


def rollout(*shape, general=False, done_rate=0.3, seed=0, dtype=torch.float32):
    generator = torch.Generator().manual_seed(seed)
    value, next_value, reward = torch.randn(3, *shape, generator=generator, dtype=dtype)
    done, terminal = torch.rand(2, *shape, generator=generator)
    return {
        "state_value": value,
        "next_state_value": next_value.clone().requires_grad_(general),
        "reward": reward,
        "done": done < done_rate,
        "terminated": (done < done_rate) & (terminal < 0.5),
    }


def call(name, module=gae, **arguments):
    """An estimator's first result, given whichever of these arguments it takes."""
    function = getattr(module, name)
    taken = inspect.signature(function).parameters
    result = function(**{key: value for key, value in arguments.items() if key in taken})
    return result[0] if isinstance(result, tuple) else result


def by_loop(name, gamma, lmbda, state_value, next_state_value, reward, done, terminated, time_dim=-2):
    lmbda = {"td0": 0, "td1": 1}.get(name[:3], lmbda)
    inputs = (gamma, lmbda, state_value, next_state_value, reward, done, terminated)
    arrays = [torch.as_tensor(x, dtype=torch.float64).detach().expand(reward.shape) for x in inputs]
    arrays = [x.movedim(time_dim, -1).numpy() for x in arrays]
    result = np.zeros(arrays[0].shape)
    for line in np.ndindex(result.shape[:-1]):
        later = None
        for step in reversed(range(result.shape[-1])):
            g, lam, value, next_value, r, is_done, is_terminal = (x[line][step] for x in arrays)
            next_value = 0 if is_terminal else next_value
            goes_on = later is not None and not is_done
            if name == "generalized_advantage_estimate":
                later = r + g * next_value - value + (g * lam * later if goes_on else 0)
            else:
                later = r + g * ((1 - lam) * next_value + lam * later if goes_on else next_value)
            result[line][step] = later - (value if name.startswith("td") and "advantage" in name else 0)
    return torch.from_numpy(result).movedim(-1, time_dim)


def assert_near(actual, expected):
    torch.testing.assert_close(actual.double(), expected.double(), rtol=1e-4, atol=1e-4)


@both_paths
@settings(derandomize=True, deadline=None, database=None, max_examples=150)
@given(
    name=st.sampled_from(gae.__all__),
    others=st.lists(st.integers(1, 3), max_size=3),
    steps=st.integers(1, 70),
    done_rate=st.sampled_from([0, 0.05, 0.5, 1]),
    data=st.data(),
)
def test_any_shape_and_rates_match_a_float64_loop(general, name, others, steps, done_rate, data):
    dim = data.draw(st.integers(0, len(others)))
    shape = (*others[:dim], steps, *others[dim:])
    inputs = rollout(*shape, general=general, done_rate=done_rate, seed=data.draw(st.integers(0, 99)))
    inputs["time_dim"] = data.draw(st.sampled_from([dim, dim - len(shape)]))
    if data.draw(st.booleans()):
        inputs["done"] = inputs["done"].transpose(0, -1).contiguous().transpose(0, -1)
    for seed, rate in enumerate(("gamma", "lmbda")):
        per_step = torch.rand(shape, generator=torch.Generator().manual_seed(seed)).sqrt()
        inputs[rate] = data.draw(st.floats(0, 1) | st.sampled_from([0.99, per_step, per_step[0]]))
    assert_near(call(name, **inputs), by_loop(name, **inputs))


@both_paths
@pytest.mark.parametrize("form", [float, int, torch.tensor, lambda rate: torch.full((2, 9, 1), rate)])
def test_rates_of_zero_half_and_one_with_a_truncation_inside(general, form):
    inputs = rollout(2, 9, 1, general=general)
    inputs["done"][0, 4] = True
    inputs["terminated"][0, 4] = False
    for name, gamma, lmbda in itertools.product(gae.__all__, [0, 0.5, 1], [0, 0.5, 1]):
        inputs |= {"gamma": form(gamma), "lmbda": form(lmbda)}
        assert_near(call(name, **inputs), by_loop(name, **inputs))


@pytest.mark.parametrize("name", gae.__all__)
def test_arguments_and_results_are_torchrls(name):
    ours, theirs = (
        inspect.signature(getattr(module, name)).parameters.values() for module in (gae, functional)
    )
    assert [(p.name, p.kind, p.default) for p in ours] == [(p.name, p.kind, p.default) for p in theirs]

    inputs = {"gamma": 0.9, "lmbda": 0.8, **rollout(3, 4, 11, 2)}
    rates = dict(zip(("gamma", "lmbda"), torch.linspace(0.5, 1, 528).view(2, 3, 4, 11, 2), strict=True))
    variants = [{}, {"time_dim": 1}, {"time_dim": -1}, {"terminated": inputs["reward"] > 1}]
    if name != "td0_return_estimate":
        variants.append({"terminated": None})
    if name != "generalized_advantage_estimate":  # TorchRL's takes only scalars
        # With rolling_gamma=False, TorchRL's TD(1) loop bootstraps the last step only if it is done.
        fixed = {**rates, "rolling_gamma": False, "done": inputs["done"].clone()}
        if name.startswith("td1"):
            fixed["done"][-1] = fixed["done"][:, :, -1] = True
        variants += [rates, fixed, {**fixed, "time_dim": 0}]
    for variant in variants:
        torch.testing.assert_close(call(name, **inputs | variant), call(name, functional, **inputs | variant))


@both_paths
@pytest.mark.parametrize(("terminates", "first_value"), [(False, 10), (True, (1 - 0.9**5) / 0.1)])
def test_values_tend_to_ten_under_a_time_limit_but_not_under_termination(general, terminates, first_value):
    done = (torch.arange(20) % 5 == 4)[:, None]
    value = torch.zeros(20, 1, requires_grad=general)
    for _ in range(150):
        _, value = gae.generalized_advantage_estimate(
            0.9, 0.95, value, value.roll(-1, 0), torch.ones(20, 1), done, done & terminates
        )
    assert value[0].item() == pytest.approx(first_value, abs=1e-3)


@both_paths
def test_a_truncation_bootstraps_from_the_true_last_observation(general):
    counter = torch.tensor([0.0, 1, 2, 0, 1], requires_grad=general)[:, None]
    done = (counter == 2).detach()
    _, target = gae.generalized_advantage_estimate(
        0.5, 1, counter, counter + 1, torch.zeros(5, 1), done, torch.zeros_like(done)
    )
    assert target.flatten().tolist() == [3 / 8, 3 / 4, 3 / 2, 2 / 4, 2 / 2]


@both_paths
@pytest.mark.parametrize("name", gae.__all__)
@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
@pytest.mark.parametrize("rolling_gamma", [True, False])
def test_no_nan_crosses_an_episodes_end(general, name, bad, rolling_gamma):
    inputs = {"gamma": 0.9, "lmbda": 0.8, **rollout(2, 12, 1, general=general, done_rate=0)}
    inputs["done"][1, [3, 7]] = True
    inputs["terminated"][1, 3] = True
    expected = by_loop(name, **inputs)
    inputs["next_state_value"].data[1, 3] = bad
    inputs["reward"][1, 8] = bad
    result = call(name, rolling_gamma=rolling_gamma, **inputs)
    assert not result[1, 8].isfinite()
    result[1, 8] = expected[1, 8]
    assert_near(result, expected)


class CountedBytes(TorchDispatchMode):
    """The size of the largest tensor that any operation makes."""

    largest = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        if isinstance(result, torch.Tensor):
            self.largest = max(self.largest, result.nbytes)
        return result


@both_paths
@pytest.mark.parametrize("gamma", [1.0, torch.ones(55_000, 1)], ids=["scalar", "tensor"])
def test_one_long_episode_beside_thousands_of_short_ones_takes_linear_memory(general, gamma):
    done = (torch.arange(55_000) >= 49_999)[:, None]
    value = torch.zeros(55_000, 1, requires_grad=general)
    reward = torch.ones(55_000, 1)
    gae.generalized_advantage_estimate(gamma, 1.0, value, value, reward, done)
    with CountedBytes() as counted:
        torch.zeros(1)  # the mode's own first-use imports are not the estimator's
        tracemalloc.start()
        advantage, _ = gae.generalized_advantage_estimate(gamma, 1.0, value, value, reward, done)
        numpy_peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert counted.largest <= reward.nbytes
    assert numpy_peak < 6 * reward.nbytes
    assert advantage.flatten().tolist() == [*range(50_000, 0, -1), *[1] * 5000]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
def test_results_keep_the_values_dtype_and_are_rounded_once(dtype):
    inputs = {"gamma": 0.99, "lmbda": 0.95, **rollout(2, 300, 1, done_rate=0, dtype=dtype)}
    for name in ("generalized_advantage_estimate", "td_lambda_return_estimate"):
        torch.testing.assert_close(call(name, **inputs), by_loop(name, **inputs).to(dtype))


@both_paths
def test_inputs_are_left_alone_and_may_be_empty(general):
    inputs = rollout(2, 9, 1, general=general)
    for name in gae.__all__:
        call(name, gamma=0.9, lmbda=0.8, **inputs)
        for shape in [(0, 5, 1), (2, 0, 1)]:
            assert call(name, gamma=0.9, lmbda=0.8, **rollout(*shape, general=general)).shape == shape
    torch.testing.assert_close(inputs, rollout(2, 9, 1))


@pytest.mark.parametrize("name", ["generalized_advantage_estimate", "td_lambda_return_estimate"])
def test_gradients_reach_values_and_rates(name):
    inputs = rollout(2, 5, 1, general=True, dtype=torch.float64)
    gamma, lmbda = torch.tensor([0.9, 0.0], dtype=torch.float64, requires_grad=True)

    def estimate(gamma, lmbda, next_value):
        return call(name, **inputs | {"gamma": gamma, "lmbda": lmbda, "next_state_value": next_value})

    assert torch.autograd.gradcheck(estimate, (gamma, lmbda, inputs["next_state_value"]))


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"reward": torch.zeros(2, 9)}, "reward"),
        ({"terminated": torch.zeros(2, 9, 1)}, "terminated.bool"),
        ({"gamma": torch.ones(9)}, "gamma"),
        ({"time_dim": 3}, "time_dim"),
    ],
)
@pytest.mark.parametrize("name", TRACED)
def test_bad_input_is_refused_by_name(name, change, named):
    with pytest.raises(UserError, match=named):
        call(name, **{"gamma": 0.9, "lmbda": 0.8, **rollout(2, 9, 1), **change})


def every_estimate(gamma, lmbda, state_value, next_state_value, reward, done, terminated):
    rest = (state_value, next_state_value, reward, done, terminated)
    estimates = [
        *gae.generalized_advantage_estimate(gamma, lmbda, *rest),
        gae.td0_advantage_estimate(gamma, *rest),
        gae.td1_advantage_estimate(gamma, *rest),
        gae.td_lambda_advantage_estimate(gamma, lmbda, *rest),
        gae.td_lambda_advantage_estimate(gamma, lmbda, *rest, rolling_gamma=False),
    ]
    return torch.stack(estimates)


@pytest.mark.parametrize("backend", ["eager", pytest.param("inductor", marks=pytest.mark.slow)])
@pytest.mark.parametrize("gamma", [0.9, torch.linspace(0, 1, 18).view(2, 9, 1)], ids=["scalar", "tensor"])
def test_every_estimator_compiles_to_one_graph(backend, gamma):
    torch.compiler.reset()
    counter = CompileCounterWithBackend(backend)
    compiled = torch.compile(every_estimate, backend=counter, fullgraph=True)
    for seed in range(4):
        inputs = rollout(2, 9, 1, seed=seed, done_rate=seed / 4)
        inputs["next_state_value"][inputs["terminated"]] = torch.nan
        assert_near(compiled(gamma, 0.8, **inputs), every_estimate(gamma, 0.8, **inputs))
    assert counter.frame_count == 1


def test_a_trace_reads_no_value_and_follows_new_data():
    inputs = rollout(2, 9, 1)
    graph, tensors = trace(lambda: every_estimate(0.9, 0.8, **inputs))
    for key, fresh in rollout(2, 9, 1, seed=1).items():
        inputs[key].copy_(fresh)
    assert_near(graph(*tensors)[0], every_estimate(0.9, 0.8, **inputs))


@pytest.mark.cuda
@pytest.mark.parametrize("gamma", [0.9, torch.tensor(0.9)])
def test_a_gpu_gives_the_same_estimates_with_no_host_sync(gamma):
    inputs = rollout(4, 100, 1)
    on_gpu = {key: tensor.cuda() for key, tensor in inputs.items()}
    torch.cuda.set_sync_debug_mode("error")
    try:
        estimates = every_estimate(gamma, 0.8, **on_gpu)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert_near(estimates.cpu(), every_estimate(gamma, 0.8, **inputs))


def test_gae_runs_under_vmap():
    def estimate(*inputs):
        return gae.generalized_advantage_estimate(0.9, 0.8, *inputs)

    inputs = (*torch.randn(3, 2, 4, 9, 1), torch.rand(2, 4, 9, 1) < 0.2)
    torch.testing.assert_close(torch.vmap(estimate)(*inputs), estimate(*inputs))
