"""The value estimators beside both of TorchRL's paths."""

import tracemalloc

import pytest
import torch
from torchrl.objectives.value import functional

from sotarl.common import gae

# name: (function, rates)
ESTIMATORS = {
    "GAE": ("generalized_advantage_estimate", (0.99, 0.95)),
    "TD(1)": ("td1_advantage_estimate", (0.99,)),
    "TD(λ)": ("td_lambda_advantage_estimate", (0.99, 0.95)),
}
CASES = [("GAE", shape) for shape in [(32, 512), (1, 512), (1, 2048), (4096, 32), (1, 100_000)]]
CASES += [("TD(1)", (32, 512)), ("TD(λ)", (32, 512))]


def rollout(envs, steps, done_rate=0.1):
    value, next_value, reward = torch.randn(3, envs, steps, 1)
    done = torch.rand(envs, steps, 1) < done_rate
    return value, next_value, reward, done, done & (torch.rand(envs, steps, 1) < 0.5)


def peak_bytes(function):
    with torch.profiler.profile(profile_memory=True) as profile:
        tracemalloc.start()
        function()
        numpy_peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    # Every torch allocation counts as if it were never freed, which can only overstate the peak.
    return numpy_peak + sum(max(event.self_cpu_memory_usage, 0) for event in profile.events())


@pytest.mark.parametrize("contender", ["sotarl", "TorchRL vectorised", "TorchRL loop"])
@pytest.mark.parametrize(("name", "shape"), CASES, ids=[f"{name}-{b}x{t}" for name, (b, t) in CASES])
def test_estimator(measure, name, shape, contender):
    function, rates = ESTIMATORS[name]
    module = gae if contender == "sotarl" else functional
    prefix = "vec_" if contender == "TorchRL vectorised" else ""
    estimate = getattr(module, prefix + function)
    inputs = rollout(*shape)
    work = f"{name}, {shape[0]} x {shape[1]:,}"
    slow = contender == "TorchRL loop" and shape[1] > 10_000
    measure(work, contender, lambda: estimate(*rates, *inputs), once=slow)


@pytest.mark.parametrize(("contender", "steps"), [("small", 512), ("large", 5120)])
@pytest.mark.parametrize(("episodes", "done_rate"), [("10% done", 0.1), ("no episode ends", 0.0)])
def test_ten_times_the_steps(measure, benchmark, episodes, done_rate, contender, steps):
    inputs = rollout(32, steps, done_rate)

    def estimate():
        return gae.generalized_advantage_estimate(0.99, 0.95, *inputs)

    measure(f"GAE, 32 x 512 to 32 x 5,120, {episodes}", contender, estimate)
    benchmark.extra_info["peak_bytes"] = peak_bytes(estimate)
