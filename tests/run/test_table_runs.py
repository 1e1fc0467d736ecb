"""Runs on a table, and the names and labels that their policies keep."""

import json
import shutil

import gymnasium
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from gymnasium import spaces
from helpers import assert_same_training, main, refusal

import sotarl
from sotarl.collect.episodes import Plan, collect
from sotarl.common.datasets.load import load_dataset

SMALL = {"budget": "smoke", "device": "cpu", "network.hidden_sizes": [16]}
NAMES = ["cart", "cart speed", "angle", "angle speed"]
KEYS = {"replay_buffer.columns.observation": ["cart*", "angle*"], "replay_buffer.columns.action": "push"}


def logs():
    """In CartPole's spaces. The logged action follows the angle."""
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 4)).round(3), columns=NAMES)
    push = np.where(table["angle"] > 0, "right", "left")
    return table.assign(push=push, reward=1.0, episode=[f"day {row % 5}" for row in range(200)])


@pytest.fixture(scope="module")
def cloned(tmp_path_factory):
    config = SMALL | KEYS | {"optim.gradient_steps": 200, "optim.lr": 0.02}
    demonstrations = logs().drop(columns=["reward", "episode"])
    return sotarl.train("bc", config, dataset=demonstrations, folder=tmp_path_factory.mktemp("cloned"))


def test_a_policy_takes_rows_by_name_and_gives_labels(cloned):
    policy = sotarl.load_policy(cloned.folder)
    assert policy.table.observation == tuple(NAMES) and policy.table.labels == {"push": ("left", "right")}
    table = logs().query("abs(angle) > 0.3").iloc[:, ::-1]
    for rows in (table, table.to_dict("list"), table.to_dict("records"), table[NAMES].to_numpy()):
        assert policy.batch(rows).tolist() == table["push"].tolist()
    for index in range(4):
        row = table.iloc[index]
        as_text = {name.upper(): str(cell) for name, cell in row.items()}
        as_text["CART"] = f"[{row['cart']}]"
        named_tuple = next(table.iloc[[index]].rename(columns=lambda x: x.replace(" ", "_")).itertuples())
        for form in (row, row.to_dict(), as_text, named_tuple, table.iloc[[index]], row[NAMES].tolist()):
            assert policy(form) == row["push"] and type(policy(form)) is str


def test_a_faulty_row_is_refused(cloned):
    row = logs().iloc[0].to_dict()
    faults = {
        "'angle' is missing. This policy needs: cart, cart speed": logs().iloc[0].drop("angle"),
        "'cart' is empty, or is not a finite number": row | {"cart": None},
        "policy.batch\\(\\) takes several": logs(),
    }
    for message, faulty in faults.items():
        with pytest.raises(sotarl.UserError, match=message):
            cloned.policy(faulty)
    with pytest.raises(sotarl.UserError, match="takes one row"):
        cloned.policy.batch(row)


@pytest.mark.parametrize("suffix", ["pt2", pytest.param("onnx", marks=pytest.mark.slow)])
def test_an_export_keeps_the_names_and_labels(cloned, suffix, tmp_path):
    file = tmp_path / f"policy.{suffix}"
    cloned.export(file)
    if suffix == "onnx":
        stored = onnxruntime.InferenceSession(file).get_modelmeta().custom_metadata_map
    else:
        stored = {"sotarl": ""}
        torch.export.load(file, extra_files=stored)
    metadata = json.loads(stored["sotarl"])
    assert metadata["observation_columns"] == NAMES and metadata["action_columns"] == ["push"]
    assert metadata["action_labels"] == {"push": ["left", "right"]}


def test_an_env_gets_the_numbers_of_the_labels(cloned, tmp_path):
    assert sotarl.evaluate(cloned.policy, "CartPole-v1", episodes=2)["eval/reward"] > 15
    plan = Plan(policy=str(cloned.folder), episodes=1, steps=None, noise=0.0, random_share=0.0)
    collect(str(tmp_path / "played"), plan, ["env.name=CartPole-v1"], None, False)
    assert set(load_dataset(str(tmp_path / "played"), None, True).action.ravel()) == {0, 1}


def test_several_action_columns_give_a_label_or_a_number_each(tmp_path):
    table = logs().assign(gear=np.arange(200) % 3 + 1)
    config = SMALL | KEYS | {"replay_buffer.columns.action": ["push", "gear"]}
    policy = sotarl.train("bc", config, dataset=table, folder=tmp_path).policy
    push, gear = policy(table.iloc[0])
    assert push in ("left", "right") and gear in (1, 2, 3) and policy.batch(table).shape == (200, 2)


@pytest.mark.parametrize("is_dict", [False, True])
def test_a_batch_has_a_row_of_labels_each_where_the_action_has_parts(is_dict, tmp_path):
    parts = {"gear": spaces.Discrete(3, start=1), "push": spaces.Discrete(2)}

    class Geared(gymnasium.Env):
        observation_space = spaces.Box(-np.inf, np.inf, (4,))
        action_space = spaces.Dict(parts) if is_dict else spaces.Tuple(parts.values())

        def reset(self, *, seed=None, options=None):
            return np.zeros(4, np.float32), {}

        def step(self, action):
            return np.zeros(4, np.float32), 0.0, True, False, {}

    table = logs().assign(gear=np.arange(200) % 3 + 1)
    columns = {"action": list(parts), "labels": ["left", "right"]}
    config = SMALL | KEYS | {f"replay_buffer.columns.{key}": value for key, value in columns.items()}
    policy = sotarl.train("bc", config, env=Geared, dataset=table, folder=tmp_path).policy
    rows = [policy(table.iloc[row]).tolist() for row in range(3)]
    assert all(gear in (1, 2, 3) and push in ("left", "right") for gear, push in rows)
    assert policy.batch(table[:3]).tolist() == rows


def test_a_messy_file_gives_the_same_run_which_resumes_and_fine_tunes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    logs().to_parquet("clean.parquet")
    logs().to_csv("messy.csv", sep=";", encoding="utf-8-sig", lineterminator="\r\n")
    keys = ["budget=smoke", "device=cpu", "replay_buffer.columns.action=push"]
    keys.append("replay_buffer.columns.observation=[cart*,angle*]")
    script = "discrete_cql_offline"
    main(script, *keys, "replay_buffer.dataset=clean.parquet", "optim.gradient_steps=32", "hydra.run.dir=a")
    main(script, *keys, "replay_buffer.dataset=messy.csv", "optim.gradient_steps=16", "hydra.run.dir=b")
    shutil.move("messy.csv", "moved.csv")
    main(script, "resume=b", "optim.gradient_steps=32", "replay_buffer.dataset=moved.csv")
    assert_same_training("a", "b")

    online = ["budget=smoke", "device=cpu", "pretrained=b", "env.name=CartPole-v1", "hydra.run.dir=online"]
    main("discrete_cql_online", *online, "collector.total_frames=16")
    assert sotarl.load_policy("online")(logs().iloc[0]) in ("left", "right")


def test_only_the_used_columns_are_stored_and_only_by_a_run_that_starts(tmp_path):
    table = logs().assign(patient_name="Ann Secret", step=np.arange(200) // 5)
    table["push"] = pd.Categorical(table["push"], ["left", "right", "Secret category"])
    table.index = pd.Index([f"Secret {row}" for row in range(200)], name="record")
    table.attrs["owner"] = "Secret"
    config = SMALL | KEYS | {"optim.gradient_steps": 4}
    for data, keys in ((table[::-1], {}), (table, {"env.name": "Pendulum-v1"}), (table, {"optim.lr": "x"})):
        with pytest.raises(sotarl.UserError):
            sotarl.train("discrete_cql_offline", config | keys, dataset=data, folder=tmp_path)
        assert not list(tmp_path.iterdir())

    sotarl.train("discrete_cql_offline", config, dataset=table, folder=tmp_path)
    with pytest.raises(sotarl.UserError):
        sotarl.train("discrete_cql_offline", config, dataset=table.assign(reward=2.0), folder=tmp_path)
    (file,) = tmp_path.glob("dataset*")
    stored = pd.read_parquet(file)
    assert list(stored) == [*NAMES, "push", "reward", "episode"] and b"Secret" not in file.read_bytes()
    longer = config | {"optim.gradient_steps": 8}
    run = sotarl.train("discrete_cql_offline", longer, dataset=table.assign(patient_name=""), folder=tmp_path)
    assert [row["step"] for row in run.metrics] == [4, 8]


def test_a_mistyped_column_key_is_refused(capsys, tmp_path):
    assert "Did you mean 'replay_buffer.columns.reward'" in refusal(
        capsys, "bc", "replay_buffer.columns.rewart=x"
    )
    with pytest.raises(sotarl.UserError, match=r"Unknown key 'replay_buffer\.columns\.obs'"):
        sotarl.train(
            "bc", SMALL | {"replay_buffer.columns.obs": "x"}, dataset=logs(), folder=tmp_path / "run"
        )
    assert not (tmp_path / "run").exists()
