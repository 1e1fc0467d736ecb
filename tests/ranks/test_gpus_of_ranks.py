"""Which GPU each rank takes, on made-up machines."""

import socket
from types import SimpleNamespace

import pytest
import torch
from helpers import compose

from sotarl.common.errors import UserError
from sotarl.common.ranks import Ranks
from sotarl.common.run.lockstep import config_of_rank


@pytest.fixture
def devices_of(monkeypatch):
    """`places` has each rank's machine, and the GPUs that it sees there: one letter for each."""

    def devices(device, places):
        cfg = compose("ppo").model_copy(update={"device": device})
        sent = {}

        def device_of(index):
            host, gpus = places[index]
            monkeypatch.setattr(socket, "gethostname", lambda: host)
            monkeypatch.setattr(torch.cuda, "device_count", lambda: len(gpus))
            monkeypatch.setattr(
                torch.cuda, "get_device_properties", lambda at: SimpleNamespace(uuid=gpus[at])
            )
            ranks = Ranks(index, len(places), sum(other == host for other, _ in places[:index]))
            # The ranks run in turn, so the last one sees what all have sent.
            ranks.gather = lambda value: sent.update({index: value}) or list(sent.values())
            return config_of_rank(cfg, ranks).device

        return [device_of(index) for index in range(len(places))]

    return devices


@pytest.mark.parametrize(
    ("device", "places", "taken"),
    [
        ("cuda", [("one", "ab")] * 2, ["cuda", "cuda:1"]),
        ("cuda", [("one", "a"), ("one", "b")], ["cuda", "cuda"]),
        ("cuda", [("one", "a"), ("two", "a")], ["cuda", "cuda"]),
        ("cpu", [("one", "a")] * 2, ["cpu", "cpu"]),
        (None, [("one", "")] * 2, [None, None]),
    ],
)
def test_ranks_that_share_no_gpu_start(devices_of, device, places, taken):
    assert devices_of(device, places) == taken


@pytest.mark.parametrize(
    ("device", "places", "message"),
    [
        (None, [("one", "a")] * 2, "2 ranks on one would share 1 GPU"),
        ("cuda", [("one", "ab")] * 3, "3 ranks on one would share 2 GPUs"),
        ("cuda:1", [("one", "ab")] * 2, "2 ranks on one would share 1 GPU"),
        ("cuda", [("one", "a"), ("two", "b"), ("two", "b")], "2 ranks on two would share 1 GPU"),
    ],
)
def test_more_ranks_than_gpus_are_refused(devices_of, device, places, message):
    with pytest.raises(UserError, match=f"{message}.*--nproc-per-node.*device=cpu"):
        devices_of(device, places)
