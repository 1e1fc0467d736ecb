"""Each set that example_set.py made gives what the release that made it gave. Never regenerate one."""

import json
import shutil
import sys
from pathlib import Path

import example_set
import minari
import numpy as np
import pytest
from helpers import TESTS, main, summary

SETS = sorted(file.parent for file in TESTS.glob("stored/*/expected.json"))


@pytest.fixture(params=SETS, ids=lambda folder: folder.name)
def stored(request, tmp_path, monkeypatch):
    """The set's folder. The test runs in a copy of it."""
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "set"))
    monkeypatch.syspath_prepend(Path.cwd())
    yield request.param
    sys.modules.pop("drift_env", None)


@pytest.mark.parametrize("name", [*example_set.RUNS, "variant"])
def test_a_stored_run_acts_and_continues_as_it_did(stored, name, capsys):
    expected = json.loads((stored / "expected.json").read_text())[name]
    np.testing.assert_allclose(example_set.actions(name), expected["actions"], atol=1e-5)

    rows = example_set.continuation(name)
    for row, before in zip(rows, expected["continuation"], strict=True):
        # Another CPU rounds in another way.
        assert {key: row.get(key) for key in before} == pytest.approx(before, rel=1e-3, abs=1e-4)
    output = capsys.readouterr().out
    assert "Resuming from step" in output and "not exact" not in output


def test_a_stored_sweep_is_not_trained_again(stored):
    example_set.launch_sweep()
    example_set.launch_variant_sweep()
    assert sorted(map(str, Path().glob("*sweep/[0-9]*"))) == ["sweep/0", "sweep/1", "variant_sweep/0"]
    for file in stored.glob("*sweep/*/**/*.*"):
        assert file.relative_to(stored).read_bytes() == file.read_bytes()


def test_a_stored_sweep_gives_new_folders_to_an_edited_script_but_not_for_a_comment(stored):
    script = Path("copying_sac.py")
    source = script.read_text()
    folders = []
    for text in (source, f"{source}# A comment.\n", source.replace("polyak=0", "polyak=0.5")):
        script.write_text(text)
        example_set.launch_variant_sweep()
        folders.append(len(list(Path("variant_sweep").glob("[0-9]*"))))
    assert folders == [1, 1, 2]


def test_a_stored_dataset_trains_and_gives_back_its_env(stored, capsys):
    main(
        "bc", "budget=smoke", "optim.gradient_steps=4", "replay_buffer.dataset=./dataset", "hydra.run.dir=bc"
    )
    assert "2 episodes, 30 steps" in capsys.readouterr().out
    assert summary("bc")["objective"] < 0

    dataset = minari.MinariDataset("dataset/data")
    env = dataset.recover_environment()
    (first,) = dataset.storage.get_episode_metadata([0])
    env.reset(seed=int(first["seed"]))
    np.testing.assert_allclose(env.step(dataset[0].actions[0])[0], dataset[0].observations[1], atol=1e-6)
