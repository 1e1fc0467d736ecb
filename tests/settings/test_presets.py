"""A preset that was named is applied, or refused."""

import shutil
from pathlib import Path

import pytest
from helpers import ROOT, compose, main, refusal, shown_settings, train

from sotarl import UserError
from sotarl.common.config.keys import dotted
from sotarl.common.run.folder import read_config
from sotarl.scripts import Script
from sotarl.settings import presets
from sotarl.settings.compose import Composer
from sotarl.settings.presets import read_preset

BODY = "env:\n  name: Pendulum-v1\noptim:\n  gamma: 0.9\n"
FORMS = {
    "a BOM": f"\ufeff# @package _global_\n{BODY}",
    "dashes": f"---\n# @package _global_\n{BODY}",
    "a comment first": f"# Mine\n# @package _global_\n{BODY}",
    "no package line": BODY,
    "a bare kwargs heading": BODY.replace("optim", "  kwargs:\noptim"),
    "dotted keys": "env.name: Pendulum-v1\noptim.gamma: 0.9\n",
    "TorchRL's keys": "env:\n  env_name: Pendulum-v1\nloss:\n  gamma: 0.9\nlogger:\n",
}


def write(text, name="preset/mine.yaml"):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return path


@pytest.mark.parametrize("text", FORMS.values(), ids=FORMS)
def test_every_form_is_applied(text, capsys):
    write(text, "my configs, é/preset/mine.yaml")
    config = shown_settings(capsys, "sac", "preset=mine", "--config-dir", "my configs, é", "seed=1")
    assert (config["env"]["name"], config["optim"]["gamma"], config["seed"]) == ("Pendulum-v1", 0.9, 1)


@pytest.mark.parametrize(
    ("file", "typed"),
    [
        ("preset/mine.yml", "+preset=mine"),
        ("other/é.yaml", "preset=other/é.yaml"),
        ("a.yaml", "preset=~/a.yaml"),
    ],
)
def test_ways_to_name_one(file, typed, monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("HOME", str(tmp_path))
    write(BODY, file)
    assert shown_settings(capsys, "sac", typed)["optim"]["gamma"] == 0.9


def test_one_may_build_on_ours_and_typed_keys_win():
    write("defaults: [/preset/ppo/pendulum, _self_]\nloss.ppo_epochs: 3\nloss.gamma: 0.5\n")
    cfg = compose("ppo", "preset=mine", "budget=full", "optim.gamma=0.6")
    assert (cfg.env.name, cfg.optim.epochs, cfg.optim.gamma) == ("Pendulum-v1", 3, 0.6)


def test_none_is_null_and_a_dot_in_an_envs_argument_stays():
    path = write("logger.backend: None\nenv.kwargs:\n  a.b: None\nhydra.sweeper.params:\n  optim.lr: 1,2\n")
    assert read_preset(path) == {
        "logger": {"backend": None},
        "env": {"kwargs": {"a.b": None}},
        "hydra": {"sweeper": {"params": {"optim.lr": "1,2"}}},
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("env:\n\tname: x\n", "mine.yaml, line 2: YAML does not allow a tab"),
        ("", "mine.yaml, line 1: the file is empty"),
        ("optim.lr: 1\noptim:\n  lr: 2\n", "mine.yaml: optim.lr is given twice"),
        ("budget: smoke\n", "Type budget=smoke"),
        (f"# @package preset\n{BODY}", "preset=mine sets none of the run's keys"),
        ("logger.exp_name: ${open\n", "mine.yaml: logger.exp_name cannot be read"),
        ("defaults: 3\n", "defaults must be a list"),
        ("defaults: [mine]\n", "in a ring"),
        ("defaults: [/sac]\n", "Remove that entry"),
        ("env: Pendulum-v1\n", "Write env.name=Pendulum-v1"),
        ("optim: [1]\n", "preset/mine"),
    ],
)
def test_one_that_cannot_apply_is_refused(text, message, capsys):
    write(text)
    assert message in refusal(capsys, "sac", "preset=mine")


def test_a_choice_between_two_is_refused(capsys):
    write(BODY, "preset/sac/pendulum.yaml")
    assert "Rename one of them" in refusal(capsys, "sac", "preset=sac/pendulum")
    assert "one preset" in refusal(capsys, "sac", "preset=sac/hopper", "preset=sac/halfcheetah")
    assert "for another algorithm" in refusal(capsys, "sac", "+preset=td3/pendulum")


def test_one_that_a_user_adds_to_their_clone(monkeypatch):
    clone = shutil.copytree(ROOT / "configs", Path("clone").absolute())
    monkeypatch.setattr(presets, "CONFIGS", clone)
    write("# No env, and no package line\noptim.gamma: 0.9\n", "clone/preset/sac/mine.yaml")
    write("\tbroken", "clone/preset/sac/broken.yaml")
    assert presets.presets("sac")["sac/mine"] is None
    composer = Composer(Script("sac"), folders=(clone,))
    composed = composer.compose(["preset=sac/mine"])
    assert composer.settings(composed, composed.hydra)["optim"]["gamma"] == 0.9


def test_on_a_resume(capsys):
    write("logger.log_iter: 32\n")
    train("dqn", "run", "preset=mine", "collector.total_frames=8")
    write("optim.lr: 0.125\n")
    main("dqn", "resume=run", "preset=mine", "collector.total_frames=16")
    assert read_config(Path("run"))["optim"]["lr"] == 0.125
    write("optim.gamma: 0.5\n")
    with pytest.raises(UserError, match=r"optim\.gamma"):
        train("dqn", "run", "resume=run", "preset=mine", "collector.total_frames=24")


def test_a_users_own_yaml_builds_on_the_shared_ones(capsys):
    defaults = "defaults: [shared/off_policy, shared/sac, _self_]\n"
    write(f"{defaults}env:\n  name: Mine-v0\noptim:\n  target_update_polyak: 0.5\n", "conf/my_sac.yaml")
    write(BODY, "conf/preset/mine.yaml")
    Path("conf/pretrained").mkdir()
    arguments = ["-cn", "my_sac", "+preset=mine", "-cd", "conf", "stop.patience=2", "pretrained=null"]
    config = shown_settings(capsys, "sac", *arguments)
    assert (config["optim"]["gamma"], config["optim"]["target_update_polyak"]) == (0.9, 0.5)
    assert config["stop"]["patience"] == 2


def test_tuples_and_none_in_a_list():
    path = write("env.kwargs:\n  size: (4, 4)\n  bounds: [None, 1]\n  title: (a, b)\n")
    assert read_preset(path)["env"]["kwargs"] == {"size": [4, 4], "bounds": [None, 1], "title": "(a, b)"}


def test_one_with_only_comments_says_so(capsys):
    write("# env.name: Pendulum-v1\n")
    compose("sac", "preset=mine")
    assert "preset=mine changes nothing" in capsys.readouterr().out


def test_a_resumed_runs_config_starts_a_new_run_with_the_typed_seed(capsys):
    train("dqn", "run", "collector.total_frames=8")
    main("dqn", "resume=run", "collector.total_frames=16")
    file = Path("run/config.yaml")
    assert read_config(file.parent)["resume"] is None
    file.write_text(file.read_text().replace("resume: null", "resume: run"))  # As the first release left it.
    for words in (["preset=run/config.yaml"], ["--config-path", "run", "--config-name", "config"]):
        config = shown_settings(capsys, "dqn", *words, "env.seed=7")
        assert (config["resume"], config["seed"]) == (None, 7)


@pytest.mark.parametrize("folder", ["mine", "${now:mine}"])
def test_a_refused_run_leaves_the_folder_that_one_names(folder, capsys):
    write(f"hydra.run.dir: {folder}\n")
    data = write("mine", "mine/dataset-v1.npz")
    refusal(capsys, "sac", "preset=mine", "env.name=Nope-v0")
    assert data.exists()


def test_every_algorithm_has_a_small_preset_with_no_env():
    for folder in (ROOT / "configs/preset").iterdir():
        assert presets.presets(folder.name)[f"{folder.name}/small"] is None


def test_every_pair_for_a_teacher_applies_even_after_an_edit_to_its_usual_value(capsys):
    original = ROOT / "configs/preset/ppo/small.yaml"
    write(original.read_text().replace("  batch_size: 128", "  batch_size: 64"))
    assert shown_settings(capsys, "ppo", "preset=mine")["optim"]["batch_size"] == 64
    config = dotted(shown_settings(capsys, "ppo", "preset=mine", "teacher=random"))
    pairs = dotted(read_preset(original)["with_teacher"])
    assert {key: config[key] for key in pairs} == {key: pair[1] for key, pair in pairs.items()}
