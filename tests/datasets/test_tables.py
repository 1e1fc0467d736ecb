"""CSV and Parquet files, and DataFrames: their columns, episodes and labels, and how people save them."""

import csv
import gzip
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import pytest

from sotarl.common.config.columns import ColumnsConfig
from sotarl.common.datasets.given import store_arrays
from sotarl.common.datasets.load import load_dataset
from sotarl.common.envs.spaces import read_spaces
from sotarl.common.errors import UserError

CLEAN = """\
episode,obs_x,obs_speed,action,reward,terminated,truncated
b,0.5,1,-2,1.5,0,0
b,1.5,2,0.5,2,0,0
b,2.5,3,2,3,1,0
a,3.5,4,1,10,0,0
a,4.5,5,0,20,0,1
"""
LINES = CLEAN.splitlines()


def frame():
    Path("clean.csv").write_text(CLEAN)
    return pd.read_csv("clean.csv")


def labelled():
    return frame().assign(action=["up", "None", "up", "down", "None"])


def load(table, discrete=False, spec=None, stored_spec=None, needs_rewards=True, **columns):
    """`table` is a CSV file's text or bytes, a path, or a DataFrame to save as a CSV file."""
    if isinstance(table, pd.DataFrame):
        table = table.to_csv(index=False)
    if not isinstance(table, Path):
        Path("logs.csv").write_bytes(table.encode() if isinstance(table, str) else table)
        table = "logs.csv"
    options = {"stored_spec": stored_spec, "needs_rewards": needs_rewards}
    return load_dataset(str(table), spec, discrete, columns=ColumnsConfig(**columns), **options)


def env_with(choices):
    return read_spaces(gymnasium.spaces.Box(-9, 9, (2,)), gymnasium.spaces.Discrete(choices))


def assert_is_clean(dataset):
    assert dataset.observation.tolist() == [[0.5, 1], [1.5, 2], [2.5, 3], [3.5, 4], [4.5, 5]]
    assert (2 * dataset.action).ravel().tolist() == [-2, 0.5, 2, 1, 0]
    assert dataset.returns.tolist() == [6.5, 30]
    assert dataset.terminated.tolist() == [0, 0, 1, 0, 0]
    assert dataset.has_next.tolist() == [1, 1, 1, 1, 0]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.upper(),
        CLEAN.replace("-", "\N{MINUS SIGN}"),
        "# " + CLEAN,
        "\n\n" + CLEAN.replace("\na,3.5", "\n\na,3.5") + "\n  \n,,,,,,\n",
        CLEAN.replace(",0,0", ",FALSE,FALSE").replace(",1,0", ",TRUE,false").replace(",0,1", ",no,Yes")
        + ",,\n",
        "\n".join(f"{index - 1 if index else ''},{line}" for index, line in enumerate([*LINES, ",,,,,,"])),
        "\n".join([LINES[0], *(f"{line}," for line in LINES[1:])]),
        "\n".join(LINES[row] for row in (0, 1, 4, 2, 5, 3)),
    ],
)
def test_a_table_as_people_save_it_gives_the_clean_ones_steps(text):
    assert_is_clean(load(text))


def test_every_kind_of_file_and_object_gives_the_same_steps():
    table = frame()
    table.to_csv("quoted.CSV", quoting=csv.QUOTE_ALL)
    Path("packed.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    table.set_index("episode").to_parquet("indexed.parquet")
    vectors = table.drop(columns=["obs_x", "obs_speed"]).assign(obs=table.iloc[:, 1:3].to_numpy().tolist())
    vectors.to_parquet("vectors.parquet")
    Path("parts.parquet").mkdir()
    table[:2].to_parquet("parts.parquet/0.parquet", index=False)
    table[2:].to_parquet("parts.parquet/1.parquet", index=False)
    for name in ("quoted.CSV", "packed.csv.gz", "indexed.parquet", "vectors.parquet", "parts.parquet"):
        assert_is_clean(load(Path(name)))
    interleaved = {key: np.array(cells.tolist()) for key, cells in vectors.iloc[[0, 3, 1, 4, 2]].items()}
    odd = table.astype({"episode": "category"}).assign(remark=[1, "text", None, object(), 2.5])
    for data in (table.set_index("episode"), table.convert_dtypes(), odd, table.to_dict("list"), interleaved):
        assert_is_clean(load(store_arrays(data, Path("run"))))
    assert store_arrays(table, Path("run")) == store_arrays(table.copy(), Path("run"))


def test_it_says_which_columns_it_used_and_which_it_left(capsys):
    dataset = load(frame().assign(operator="Ann", action_time=3.0, next_action=1.0).to_csv())
    assert_is_clean(dataset)
    assert dataset.spec.table.observation == ("obs_x", "obs_speed")
    said = capsys.readouterr().out
    assert "Columns used. observation: obs_x, obs_speed; action: action; reward: reward; terminated:" in said
    assert "Columns left out: (no name), operator, action_time, next_action." in said


@pytest.mark.parametrize("observation", ["*", "Sensor*", ["sensor [m]", "SENSOR_B"]])
def test_keys_name_other_columns(observation):
    names = ["Batch", "sensor [m]", "sensor b", "sensor valve", "profit", "failed", "stopped"]
    keys = {"action": "sensor valve", "reward": "Profit", "terminated": "failed", "truncated": ["stopped"]}
    text = frame().set_axis(names, axis=1).to_csv()
    assert_is_clean(load(text, observation=observation, episode="batch", **keys))


def test_episodes_need_only_an_id_or_only_a_flag():
    plain = frame().drop(columns=["terminated", "truncated"])
    assert load(plain.assign(episode=["1.10", "1.10", "1.1", "NA", "NA"])).lengths.tolist() == [2, 1, 2]
    assert load(plain.assign(day=[1, 2, 1, 1, 1]), episode=["episode", "day"]).returns.tolist() == [
        4.5,
        2,
        30,
    ]
    cut = load(plain.drop(columns="episode").assign(truncated=[0, 1, 0, 0, 1]))
    assert cut.lengths.tolist() == [2, 3] and not cut.terminated.any()


def test_next_observations_pair_with_their_columns():
    table = frame().assign(next_obs_speed=[2, 3, 9, 5, 6], obs_x_next=[1.5, 2.5, 9, 4.5, 5.5])
    dataset = load(table)
    assert dataset.next_observation[-1].tolist() == [5.5, 6] and dataset.has_next.all()
    assert load(table, observation="obs_speed").next_observation.ravel().tolist() == [2, 3, 9, 5, 6]


def test_saved_networks_get_their_columns_in_the_order_that_they_learnt():
    spec = load(CLEAN).spec
    assert_is_clean(load(frame().iloc[:, ::-1].assign(obs_new=7), stored_spec=spec))
    renamed = frame().rename(columns={"obs_x": "obs_y"})
    with pytest.raises(UserError, match="trained on the columns obs_x, obs_speed, but this table has obs_y"):
        load(renamed, stored_spec=spec)
    assert_is_clean(load(renamed, stored_spec=spec, observation=["obs_y", "obs_speed"]))


def test_labels_are_numbered_alphabetically_or_as_given():
    dataset = load(labelled(), discrete=None)
    assert dataset.spec.table.labels == {"action": ("down", "None", "up")}
    assert dataset.action.ravel().tolist() == [2, 1, 2, 0, 1]
    assert load(labelled()[:3], stored_spec=dataset.spec).action.ravel().tolist() == [2, 1, 2]
    given = load(labelled(), spec=env_with(4), labels=["up", "unused", "down", "None"])
    assert given.action.ravel().tolist() == [0, 3, 0, 2, 3]
    gears = load(frame().assign(action=["1", "R", "2", "1", "R"]), discrete=True, labels=["R", "1", "2"])
    assert gears.action.ravel().tolist() == [1, 0, 2, 1, 0]


@pytest.mark.parametrize(
    ("actions", "kind"),
    [([0, 1, 2, 1, 0.5], "continuous"), ([0.0, 1, 2, 1, 0], "discrete"), ([0, 9, 3000, 1, 0], "continuous")],
)
def test_for_an_agent_that_takes_either_the_data_gives_the_kind_of_action(actions, kind):
    assert load(frame().assign(action=actions), discrete=None).spec.action.kind == kind


def test_demonstrations_need_neither_rewards_nor_episodes(capsys):
    arrays = {"observations": np.ones((5, 2)), "actions": np.arange(5) / 4}
    for data in (frame()[["obs_x", "action"]], store_arrays(arrays, Path("run"), needs_rewards=False)):
        assert load(data, needs_rewards=False).reward.tolist() == [0] * 5
        assert "5 steps, with no rewards." in capsys.readouterr().out
        with pytest.raises(UserError, match=r"no reward column|'rewards' is missing"):
            load(data)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("1.5,2,0.5", "1.5,,0.5"), r"column 'obs_speed', row 3 \(.*\), is empty"),
        (
            "\n" + CLEAN.replace("\na,3.5", "\n\na,n/a"),
            r"column 'obs_x', row 7 .* 'n/a', which is not a number",
        ),
        (CLEAN.replace("a,4.5", ",4.5"), "column 'episode', row 6 .* is empty"),
        (CLEAN.replace("4,1,10", "4,oops,10"), "column 'action', row 5 .* 'oops', which is not a number"),
        (CLEAN.replace(",20,", ",1e39,"), "column 'reward', row 6 .* not a finite float32"),
        (CLEAN.replace("3,1,0", "3,2,0"), "column 'terminated', row 4 .* not a flag"),
        (CLEAN.replace(",", ";").replace(".", ","), "column 'obs_x', row 2 .* '0,5', with a decimal comma"),
        ("obs;action;reward;done\n1;0,5;1;1", "column 'action', row 2 .* with a decimal comma"),
        (CLEAN.replace(".", ","), "do not fit its header .* decimal commas"),
        (CLEAN.replace("4.5", "4,5"), "do not fit its header .*line 6"),
        ("Export of 3 May\n\n" + CLEAN, "its header is in line 3, below a title"),
        ("Export\n" + CLEAN.replace("obs", "sensor"), "its first line is a title"),
        (CLEAN + "Total,12.5,15,1.5,36.5,1,1", "row 7 .* holds totals"),
        (CLEAN + CLEAN, "row 7 .* the header is repeated"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        ("", "it is empty"),
        (LINES[0], "it is empty below its header"),
        ("\n".join(LINES[1:]), "no observation column. Its header has: b, 0.5"),
        (CLEAN.replace("obs_x", "obs_speed"), "two columns named 'obs_speed'"),
        (CLEAN.replace("obs_x", "Rewards"), "Rewards, reward could each be the reward"),
        ("obs,action,reward\n1,0.5,1", "no column marks its episodes"),
        (
            CLEAN.replace("obs_speed", "step").replace("2.5,3", "2.5,0"),
            "column 'step', row 4 .* Sort the rows",
        ),
    ],
)
def test_a_faulty_table_is_refused_with_the_cause(text, message):
    with pytest.raises(UserError, match=message):
        load(text, discrete=None)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"discrete": False}, "'up', which is not a number. For actions that are labels, use bc"),
        ({"spec": env_with(3)}, "not the env's number for each. replay_buffer.columns.labels"),
        ({"spec": env_with(4)}, "but there are 4 actions. replay_buffer.columns.labels"),
        ({"discrete": True, "labels": ["up", "down"]}, "row 3 .* 'None', which is none of the labels"),
        ({"discrete": True, "reward": "rewart"}, "columns.reward names 'rewart'.* Did you mean 'reward'"),
    ],
)
def test_labels_and_keys_that_do_not_fit_are_refused(options, message):
    with pytest.raises(UserError, match=message):
        load(labelled(), **options)


@pytest.mark.parametrize("rows", [1, 2])
def test_a_long_file_is_read_in_parts_with_the_same_checks(rows, monkeypatch):
    monkeypatch.setattr("sotarl.common.datasets.formats.table.files.CELLS_AT_ONCE", 7 * rows)
    assert_is_clean(load(CLEAN.replace(",1,0\n", ",TRUE,FALSE\n") + "\n\n\n"))
    assert load(labelled(), discrete=True).action.ravel().tolist() == [2, 1, 2, 0, 1]
    with pytest.raises(UserError, match="do not fit its header"):
        load(CLEAN.replace("4.5", "4,5"))


def test_a_faulty_dataframe_or_parquet_file_is_refused():
    with pytest.raises(UserError, match=r"column 'reward', row 2 \(rows count from 0\), has 'x'"):
        load(store_arrays(frame().assign(reward=[1, 2, "x", 4, 5]), Path("run")))
    with pytest.raises(UserError, match="it is empty"):
        load(store_arrays(frame()[:0], Path("run")))
    with pytest.raises(UserError, match="has 'Up', but an earlier row has 'up'"):
        load(labelled().replace("down", "Up"), discrete=True)
    Path("damaged.parquet").write_text(CLEAN)
    with pytest.raises(UserError, match="it cannot be read"):
        load(Path("damaged.parquet"))


@pytest.mark.parametrize(
    "times", [[5.0, 4, 3, 2, 1], [f"2024-01-0{day}T08:00:00" for day in range(5, 0, -1)]]
)
def test_a_log_with_its_newest_row_first_is_refused(times):
    assert_is_clean(load(frame().assign(Timestamp=times[::-1])))
    with pytest.raises(UserError, match=r"row 3 .* Sort the rows by time"):
        load(frame().assign(Timestamp=times))


def test_a_row_that_lost_a_cell_is_refused_but_an_empty_last_cell_is_not():
    text = frame().assign(load=[0, 0, None, 0, 0]).to_csv(index=False)
    assert_is_clean(load(text))
    with pytest.raises(UserError, match=r"row 3 .* fewer cells"):
        load(text.replace("b,1.5,", "b,"))


@pytest.mark.parametrize(("cell", "why"), [("#N/A", "a missing value"), ("NaN", "labels"), ("1", "labels")])
def test_a_stray_cell_among_labels_is_named(cell, why):
    with pytest.raises(UserError, match=f"row 5 .* has '{cell}', .*{why}"):
        load(frame().assign(action=["up", "down", "up", cell, "up"]), discrete=True)


def test_an_id_with_a_no_break_space_stays_one_episode():
    assert_is_clean(load(frame().assign(episode=["run 1", "run\xa01", "run 1", "run 2", "run 2"])))


@pytest.mark.parametrize("terminated", [0, 1])
def test_it_warns_of_a_final_score_that_no_critic_would_see(terminated, capsys):
    ends = np.array([0, 0, 1, 0, 1])
    load(frame().assign(reward=10 * ends, terminated=terminated * ends, truncated=0))
    assert ("no critic can learn from" in capsys.readouterr().out) == (not terminated)
