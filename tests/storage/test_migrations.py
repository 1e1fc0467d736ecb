"""A file of format 1 is read with every entry that format 2 has."""

import json
import shutil

import pytest
import torch
from helpers import TESTS, checkpoint, train

import sotarl
from sotarl.common.run.folder import read_summary
from sotarl.common.run.policy_file import read_policy
from sotarl.common.storage import migrations
from sotarl.common.storage.files import load_tensors

STORED = TESTS / "stored"


def entries(folder):
    state = checkpoint(folder)
    collector = state["loop"]["collector"]
    policy = read_policy(folder / "policy.pt")
    parts = [read_summary(folder), policy, policy["weights"], state, state["loop"], state["loop"]["agent"]]
    # The first release did not store an episode's reward.
    return [set(part) for part in (*parts, collector, {"reward": 0} | collector["envs"]["0"])]


def test_each_release_is_read_with_the_entries_of_a_new_run(tmp_path):
    keys = ["env.name=Pendulum-v1", "env.normalize_observation=true", "network.hidden_sizes=[4]"]
    train("sac", tmp_path, *keys, "collector.total_frames=4")
    assert json.loads((tmp_path / "summary.json").read_text())["format_version"] == 2
    for old in ("1/sac", "1-3b83fd0/runs/normalized"):
        for new, migrated in zip(entries(tmp_path), entries(STORED / old), strict=True):
            assert new - migrated == set()


def test_a_migration_leaves_its_argument_as_it_was():
    old = torch.load(STORED / "1/sac/checkpoint/1/state.pt")
    before = repr(old)
    assert migrations.tensor_file(old)["loop"]["agent"]["normalizer.states.has_floor"].all()
    assert repr(old) == before


def test_a_first_release_policy_that_lacks_its_spread_does_not_sample():
    policy = sotarl.load_policy(STORED / "1/iql_offline")
    with pytest.raises(sotarl.UserError, match="cannot sample"):
        policy([1.0, 0.0, 0.0], sample=True)


def test_a_newer_policy_is_refused(tmp_path):
    file = shutil.copy(STORED / "1/sac/policy.pt", tmp_path)
    torch.save(torch.load(file) | {"format_version": migrations.FORMAT_VERSION + 1}, file)
    with pytest.raises(sotarl.UserError, match="Upgrade sotarl"):
        load_tensors(tmp_path / "policy.pt", "")
