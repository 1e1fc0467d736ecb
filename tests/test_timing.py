import time
from types import SimpleNamespace

import pytest
import torch
import torchrl
from tqdm import tqdm

from sotarl.common.timing import timeit


@pytest.fixture
def clock(monkeypatch):
    """A clock that moves only when the test says."""
    now = [0.0]
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    timeit.reset()
    return now


def test_blocks_and_nested_calls_are_timed(clock):
    @timeit("call")
    def recurse(depth):
        clock[0] += 1
        return recurse(depth - 1) if depth else "result"

    with timeit("block"):
        assert recurse(1) == "result"

    assert timeit.todict(prefix="time") == {"time/call": 1.5, "time/block": 2}
    assert timeit.todict(percall=False) == {"call": 3, "block": 2}
    assert isinstance(timeit("block"), torchrl.timeit)


def test_erased_timers_are_not_reported_as_zero(clock):
    with timeit("once"):
        pass
    timeit.erase()
    assert timeit.todict() == {}


def test_printevery_prints_as_often_as_asked_and_a_reset_restarts_it(clock, capsys):
    for calls in (8, 10):
        timeit.reset()
        capsys.readouterr()
        for _ in range(calls):
            with timeit("step"):
                clock[0] += 1
            timeit.printevery(3, 10, erase=True)
    lines = [f"step took 1000.000 ms a call ({calls} calls, {calls}.00 s)" for calls in (4, 3, 3)]
    assert capsys.readouterr().out.splitlines() == lines


def test_printing_goes_above_the_progress_bar(clock, monkeypatch):
    written = []
    monkeypatch.setattr(tqdm, "write", written.append)
    with timeit("step"):
        pass
    assert [timeit.print("run")] == written == ["run -- step took 0.000 ms a call (1 calls, 0.00 s)"]


def test_on_a_gpu_only_reading_the_timers_waits(clock, monkeypatch):
    gpu = SimpleNamespace(queued=0.0, done=0.0)

    class Event:
        def __init__(self, enable_timing):
            assert enable_timing

        def record(self):
            self.at = gpu.queued

        def query(self):
            return gpu.done >= self.at

        def synchronize(self):
            gpu.done = max(gpu.done, self.at)

        def elapsed_time(self, later):
            assert later.query()
            return 1000 * (later.at - self.at)

    monkeypatch.setattr(torch.cuda, "Event", Event)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: pytest.fail("It waited."))
    for name, seconds in [("collect", 1), ("update", 3), ("collect", 1)]:
        with timeit(name):
            gpu.queued += seconds
    assert gpu.done == 0
    assert timeit.todict(percall=False) == {"collect": 2, "update": 3}


@pytest.mark.cuda
def test_reading_a_timer_waits_for_the_gpu():
    x = torch.randn(4096, 4096, device="cuda")
    with timeit("product"):
        for _ in range(20):
            x @ x
    assert timeit.todict()["product"] > 0
    assert torch.cuda.current_stream().query()
