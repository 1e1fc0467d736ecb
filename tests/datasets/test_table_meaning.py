"""A table is read only if its order, its episodes and its columns are certain. An ordinary one is."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from test_tables import load

from sotarl.common.datasets.load import load_dataset
from sotarl.common.errors import UserError

ROW = np.arange(120)
STEP = ROW % 20
HOURS = pd.Series(pd.date_range("2026-04-11 22:00", periods=120, freq="h"))
SECONDS = pd.Series(pd.date_range("2026-04-03 23:59", periods=120, freq="s"))


def logs(smooth=False, seed=0):
    """Six episodes of 20 steps. A smooth observation drifts from a start of its own."""
    random = np.random.default_rng(seed)
    values = random.normal(size=(6, 20, 2))
    if smooth:
        values = 30 * values[:, :1] + values.cumsum(1)
    table = pd.DataFrame(values.reshape(120, 2).round(3), columns=["obs_x", "obs_y"])
    return table.assign(action=random.uniform(-1, 1, 120).round(3), reward=ROW, episode=ROW // 20)


def in_turn(*tables):
    return pd.concat(tables).sort_index(kind="stable")


def assert_reads_as(table, clean, **keys):
    assert load(table, **keys).fingerprint == load(clean).fingerprint


@pytest.mark.parametrize(
    "times",
    [
        {"timestamp": 1.775e9 + ROW / 100},
        {"logged": 1_775_000_000_000 + ROW},
        {"when": HOURS.dt.strftime("%d/%m/%Y %H:%M")},
        {"when": HOURS.dt.strftime("%m/%d/%y %I:%M %p")},
        {"Zeit": HOURS.dt.strftime("%d.%m.%Y %H:%M:%S")},
        {"created_at": HOURS.dt.tz_localize("UTC")},
        {"date": "2026-04-03", "step": STEP},
        {"date": HOURS.dt.date, "hour": HOURS.dt.hour},
        {"date": SECONDS.dt.date, "time": SECONDS.dt.time},
        {"Time (s)": STEP / 10},
        {"frameIdx": STEP},
        {"k": STEP},
        {"timestamp": SECONDS.dt.strftime("%Y%m%dT%H%M%S")},
        {"created": SECONDS.dt.strftime("%Y-%m-%d_%H-%M-%S")},
        {"created": SECONDS.dt.strftime("%Y%m%d%H%M%S")},
        {"image": SECONDS.dt.strftime("img_%Y%m%d_%H%M%S.png")},
    ],
    ids=lambda times: " ".join(times),
)
def test_newest_first_rows_are_refused_until_a_key_sorts_them(times):
    table = logs().assign(**times)
    assert_reads_as(table, logs())
    table[::-1].to_parquet("backwards.parquet", index=False)
    for backwards in (table[::-1], Path("backwards.parquet")):
        with pytest.raises(UserError, match=r"Sort the rows by time.*replay_buffer\.columns\.time"):
            load(backwards)
        rewards = load(backwards, time=list(times)).reward
        assert rewards.reshape(6, 20)[::-1].ravel().tolist() == ROW.tolist()
    assert load(table[::-1], time=[]).reward.tolist() == ROW[::-1].tolist()


@pytest.mark.parametrize("name", ["elapsed_ms", "simTime", "step_in_episode", "seq", "seconds", "Time (min)"])
def test_a_falling_number_is_a_time_by_its_name(name):
    with pytest.raises(UserError, match="Sort the rows by time"):
        load(logs().assign(**{name: -STEP}))


def test_dates_that_tick_evenly_once_sorted_show_shuffled_rows():
    with pytest.raises(UserError, match="Sort the rows by time"):
        load(logs().assign(created=SECONDS).sample(frac=1, random_state=0))


def test_a_time_of_day_may_pass_midnight_but_not_run_backwards():
    table = logs().assign(at=SECONDS.dt.time)
    assert_reads_as(table, logs())
    with pytest.raises(UserError, match="Sort the rows by time"):
        load(table[::-1])


@pytest.mark.parametrize("dropped", [[], ["episode"]])
def test_flags_on_first_rows_show_that_rows_run_backwards(dropped):
    with pytest.raises(UserError, match="end flag on their first row"):
        load(logs().assign(terminated=STEP == 19).drop(columns=dropped)[::-1])


def test_a_time_that_does_not_settle_the_order_is_refused():
    with pytest.raises(UserError, match="as another row of its episode has"):
        load(logs().assign(day=STEP // 2), time="day")
    with pytest.raises(UserError, match="whether the day is first"):
        load(logs()[:3].assign(day=["01/02/2026", "02/01/2026", "03/03/2026"]), time="day")


@pytest.mark.parametrize(
    "others",
    [
        {
            "steps_left": 20 - STEP,
            "timeRemaining": 20 - STEP,
            "battery": 100 - STEP,
            "epsilon": 1 / (1 + ROW),
        },
        {"hour": HOURS.dt.hour, "weekday": ROW % 7, "player": ROW % 2, "operator": "Ann", "note": None},
        {"response_time": np.sin(ROW), "version": "1.2.3", "score": [f"{row % 3}-1" for row in ROW]},
        {"step": STEP, "time": np.sin(ROW), "due": HOURS.sample(frac=1, random_state=0).to_numpy()},
        {"free_bytes": 2e9 + 1e6 * np.sin(ROW)},
        {"date": HOURS.dt.date, "robot": ROW // 40},
        {"due_date": HOURS[0] + pd.to_timedelta(ROW**3 % 89, "D")},
        {"best_lap": [f"1:{row**3 % 59:02}" for row in ROW], "battery_minutes": -STEP, "time_to_go": -STEP},
        {"local": pd.date_range("2025-10-26", periods=120, freq="15min", tz="CET").tz_localize(None)},
        {"time": [f"{9 + row % 8:02}:00" for row in ROW]},
        {"step": STEP, "worker": ROW % 3, "environment": STEP // 5},
        {"timestamp": SECONDS, "worker": STEP // 10},
    ],
)
def test_ordinary_columns_raise_no_doubt(others):
    assert_reads_as(logs().assign(**others), logs())


def test_a_worker_may_change_where_the_observations_go_on():
    assert_reads_as(logs(smooth=True).assign(worker=ROW // 3 % 3), logs(smooth=True))


@pytest.mark.parametrize("cycle", [[100, 60, 110, 70, 130, 220, 30], [10, 50, 30], [0, 50]])
@pytest.mark.parametrize(("growth", "others"), [(0, {}), (1, {"step": STEP}), (1, {"date": HOURS})])
def test_a_cycle_is_not_envs_in_turn(cycle, growth, others):
    table = logs().drop(columns="obs_y").assign(**others)
    table["obs_x"] += np.resize(cycle, 120) + growth * ROW
    assert load(table).lengths.tolist() == [20] * 6


def test_a_gait_is_not_envs_in_turn():
    row = np.arange(600)
    table = pd.DataFrame({"obs": np.sin(row / 1.13), "action": 0.5, "reward": 0, "truncated": row == 299})
    assert load(table).lengths.tolist() == [300, 300]


@pytest.mark.parametrize("name", ["part-{}.parquet", "day={}/data.parquet", "a/{}/part-0.parquet"])
def test_parts_are_read_in_the_order_of_their_numbers(name):
    for number in range(12):
        path = Path("logs.parquet", name.format(number))
        path.parent.mkdir(parents=True, exist_ok=True)
        logs()[10 * number : 10 * number + 10].to_parquet(path, index=False)
    assert_reads_as(Path("logs.parquet"), logs())
    as_text = logs().iloc[np.concatenate([10 * part + np.arange(10) for part in sorted(range(12), key=str)])]
    released = load(as_text, time=[]).fingerprint
    assert load_dataset("logs.parquet", None, False, stored_fingerprint=released).fingerprint == released


def test_an_episode_spans_parts_with_no_numbers_only_if_a_time_confirms_it():
    def save(table, split):
        table[:split].to_parquet("logs.parquet/april.parquet", index=False)
        table[split:].to_parquet("logs.parquet/may.parquet", index=False)
        return Path("logs.parquet")

    Path("logs.parquet").mkdir()
    assert_reads_as(save(logs(), 60), logs())
    assert_reads_as(save(logs().assign(step=STEP), 50), logs())
    with pytest.raises(UserError, match="names do not give their order"):
        load(save(logs(), 50))


@pytest.mark.parametrize("smooth", [False, True])
@pytest.mark.parametrize("others", [{}, {"step": STEP}, {"timestamp": ROW}])
def test_two_recordings_with_the_same_ids_are_not_merged(smooth, others):
    first, second = (logs(smooth, seed).assign(**others, arm=seed) for seed in (0, 1))
    if "timestamp" in others:
        second["timestamp"] += 120
    joined = [pd.concat([first, second])] + [in_turn(first, second)] * bool(smooth or others)
    for table in joined:
        with pytest.raises(UserError, match=r"replay_buffer\.columns\.episode"):
            load(table)
        assert load(table, episode=["arm", "episode"]).lengths.tolist() == [20] * 12
    assert load(joined[0].assign(truncated=np.tile(STEP == 19, 2))).lengths.tolist() == [20] * 12


@pytest.mark.parametrize(
    ("delay", "smooth", "others"),
    [(999, False, {"step": STEP}), (999, False, {}), (0.5, False, {"robot": 0}), (0.5, True, {})],
)
def test_sorting_by_time_does_not_merge_two_recordings(delay, smooth, others):
    first = logs(smooth).assign(timestamp=ROW, **others)
    second = logs(smooth, 1).assign(
        timestamp=ROW + delay, **others | dict.fromkeys(others.keys() - {"step"}, 1)
    )
    with pytest.raises(UserError, match=r"replay_buffer\.columns\.episode"):
        load(pd.concat([first, second]), time="timestamp")
    assert len(load(first.sample(frac=1, random_state=0), time="timestamp").lengths) == 6


@pytest.mark.parametrize("table", [logs(smooth=True), logs().assign(step=STEP)])
def test_an_id_may_come_back_where_the_data_shows_that_it_goes_on(table):
    assert_reads_as(table.iloc[np.argsort(STEP // 10, kind="stable")], table)


@pytest.mark.parametrize(
    ("smooth", "delay", "others"), [(False, 0, {}), (True, 7, {}), (False, 7, {"env_id": 1})]
)
def test_envs_in_turn_need_an_id(smooth, delay, others):
    first, second = (
        logs(smooth, seed).assign(terminated=STEP == 19).drop(columns="episode") for seed in (0, 1)
    )
    second = second.iloc[np.roll(ROW, -delay)].reset_index(drop=True)
    table = in_turn(first.assign(**dict.fromkeys(others, 0)), second.assign(**others))
    with pytest.raises(UserError, match=r"replay_buffer\.columns\.episode"):
        load(table)
    assert load(table.assign(env_id=np.arange(240) % 2), episode="env_id").lengths.max() == 20


@pytest.mark.parametrize("name", ["obs_tp1", "obsXNext", "obs_x_new", "obs_x'", "obs_after"])
def test_the_next_observation_is_no_input(name):
    table = logs().assign(**{name: logs().groupby("episode")["obs_x"].shift(-1).fillna(9)})
    for data, needs_rewards in ((table, True), (table.drop(columns=["episode", "reward"]), False)):
        with pytest.raises(UserError, match=r"following row's 'obs_x'.*replay_buffer\.columns\.observation"):
            load(data, needs_rewards=needs_rewards)
    assert_reads_as(table, logs(), observation=["obs_x", "obs_y"])
    assert load(table, observation=["obs_x", name]).observation.shape == (120, 2)


@pytest.mark.parametrize(
    "names", [("obs_x", "obs_x_old"), ("obs_x", "obs_yesterday"), ("obs_x", "obs_prev"), ("obs_1", "obs_0")]
)
def test_a_past_observation_is_an_input(names):
    table = logs().rename(columns={"obs_x": names[0]})
    assert load(table.assign(**{names[1]: table[names[0]].shift().fillna(0)})).observation.shape == (120, 3)


@pytest.mark.parametrize(
    "names",
    [
        ("action_0", "action_value"),
        ("action_0", "action_q_0"),
        ("action_0", "action_gripper"),
        ("action_x", "actionTime"),
        ("action_torque", "action_qvalue"),
        ("action_torque", "action_confidence"),
        ("action_d", "action_q"),
    ],
)
def test_what_may_be_no_part_of_the_action_is_refused_with_both_choices(names):
    first, second = names
    table = logs().rename(columns={"action": first}).assign(**{second: 0.5})
    choices = rf"columns\.action=\[{first},{second}\]'\. To leave out {second}, .*action=\[{first}\]"
    with pytest.raises(UserError, match=choices):
        load(table)
    assert_reads_as(table, logs(), action=first)
    assert load(table, action=list(names)).spec.table.action == names


@pytest.mark.parametrize("names", [("action_p", "action_q"), ("action_q1", "action_gripper")])
def test_every_part_of_an_action_is_read(names):
    table = logs().rename(columns={"action": names[0]}).assign(**{names[1]: 0.5})
    assert load(table).spec.table.action == names


@pytest.mark.parametrize(
    ("form", "cause"),
    [
        ("tensor([{}])", "a printed tensor"),
        ("{} kW", "with no unit"),
        ("EUR {}", "with no unit"),
        ("{:.0f} m/s", "with no unit"),
        ("{0:.2f} watts", "with no unit"),
        ("#REF!", "a missing value"),
        ("#DIV/0!", "a missing value"),
        ("[{} ... 0.5]", "values left out"),
    ],
)
def test_faulty_numbers_are_not_labels(form, cause):
    with pytest.raises(UserError, match=f"column 'action', row 2 .*{cause}"):
        load(logs().assign(action=logs()["action"].map(form.format)), discrete=None)


@pytest.mark.parametrize("form", ["{} degrees", "USD {}", "{{'steer': {}}}"])
def test_many_texts_with_a_number_are_not_labels(form):
    with pytest.raises(UserError, match="with no unit"):
        load(logs().assign(action=[form.format(row % 30) for row in ROW]), discrete=None)


@pytest.mark.parametrize(
    "labels",
    [
        ("gear 1", "gear 2"),
        ("1st", "2nd"),
        ("dose_0.5", "off"),
        ("(none)", "[a]"),
        ("10mg", "5mg", "none"),
        ("1x", "2x", "hold"),
        ("1A", "1B", "2A"),
        tuple(f"item_{number}" for number in range(10, 50)),
    ],
)
def test_labels_may_hold_digits_and_brackets(labels):
    table = logs().assign(action=np.resize(labels, 120))
    assert load(table, discrete=None).spec.table.labels == {"action": labels}


@pytest.mark.parametrize(
    "form",
    [
        "({}, {})",
        "[{},{}]",
        "[ {}\n  {} ]",
        "[[{}]\n [{}]]",
        "array([{}, {}], dtype=float32)",
        "tensor([[{}, {}]], device='cuda:0', grad_fn=<TanhBackward0>)",
        "[np.float32({}), np.float32({})]",
    ],
)
def test_printed_vectors_are_read(form):
    table = logs()
    printed = [form.format(*pair) for pair in zip(table.pop("obs_x"), table.pop("obs_y"), strict=True)]
    table = table.assign(obs=printed, action=table["action"].map("({},)".format))
    assert_reads_as(table, logs(), discrete=None)
    with pytest.raises(UserError, match=r"row 5 .* must hold 2 numbers"):
        load(table.replace(printed[3], "[1 2 3]"))


@pytest.mark.parametrize("cell", ["(5)", "(1,234.5)", "[0,1 0,2]"])
def test_a_spreadsheets_number_is_no_vector(cell):
    with pytest.raises(UserError, match="column 'obs_x', row 2"):
        load(logs().assign(obs_x=cell))


@pytest.mark.parametrize(
    ("lengths", "is_doubtful"),
    [([20] * 6, True), ([7, 30, 30, 11, 12, 30], True), ([25, 24, 25, 23, 23], False), ([70, 50], False)],
)
def test_done_is_no_terminal_where_lengths_suggest_a_time_limit(lengths, is_doubtful):
    table = logs().drop(columns="episode").assign(done=np.isin(ROW + 1, np.cumsum(lengths)))
    as_terminals = load(table, terminated="done")
    assert as_terminals.terminated.sum() == len(lengths)
    if not is_doubtful:
        assert load(table).fingerprint == as_terminals.fingerprint
        return
    with pytest.raises(UserError, match=rf"env\.max_episode_steps={max(lengths)}.*columns\.terminated=done "):
        load(table)
    assert load_dataset("logs.csv", None, False, max(lengths)).terminated.sum() == sum(
        np.less(lengths, max(lengths))
    )
    resumed = load_dataset("logs.csv", None, False, stored_fingerprint=as_terminals.fingerprint)
    assert resumed.terminated.sum() == len(lengths)
