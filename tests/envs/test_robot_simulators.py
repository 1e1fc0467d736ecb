"""rsl_rl's VecEnv, and Gymnasium envs that are batches of tensors."""

import functools

import gymnasium
import numpy as np
import pytest
import robot_simulators as simulators
import torch
from env_helpers import open_given, play
from helpers import metrics, open_loop
from robot_simulators import FALLS_AT, LIMIT, LikeGenesis, LikeIsaacLab, Plain

import sotarl
from sotarl.common.envs.seeding import EnvSeeding
from sotarl.common.errors import UserError
from sotarl.common.gae import generalized_advantage_estimate

LOSING = {"plain": Plain, "genesis": LikeGenesis, "isaac lab": LikeIsaacLab}
WHOLE = {
    "plain with final_obs": functools.partial(Plain, final=True),
    "isaac lab with final_obs": functools.partial(LikeIsaacLab, final=True),
    "maniskill": simulators.LikeManiSkill,
    "maniskill's vector env": simulators.LikeManiSkillVectorEnv,
}
SMOKE = {"budget": "smoke", "compile.compile": False, "logger.num_test_episodes": 4}
EVALUATION = EnvSeeding(0, evaluation=True)
# An episode's return is 1 + 2 + ... Half of the rows fall.
MEAN_RETURN = (sum(range(LIMIT + 1)) + sum(range(FALLS_AT + 1))) / 2


def each(table):
    return pytest.mark.parametrize("make", table.values(), ids=table)


@each(LOSING | WHOLE)
def test_transitions_are_true_and_only_whole_episodes_are_scored(make):
    with open_given(make(16), 16) as envs:
        envs.check_resets()
        before = envs.reset()
        episodes = []
        for _ in range(3 * LIMIT):
            step = envs.step(np.full((16, 1), 50, np.float32))
            done, after = step.done[:, 0], step.next_observation
            _, age, clock = before.T
            fell = (np.arange(16) % 2 == 1) & (age + 1 == FALLS_AT)
            np.testing.assert_array_equal(step.terminated[:, 0], fell)
            np.testing.assert_array_equal(done, fell | (clock + 1 == LIMIT))
            np.testing.assert_array_equal(step.reward[:, 0], age + 1)
            moved = np.column_stack([np.full(16, 50), age + 1, clock + 1])
            stands_in = done[:, None] & (make in LOSING.values())
            np.testing.assert_array_equal(after, np.where(stands_in, before, moved))
            np.testing.assert_array_equal(step.observation[:, 1], np.where(done, 0, age + 1))
            before = step.observation
            episodes += step.episodes
    assert {(x.env % 2, x.length, x.reward) for x in episodes} == {(0, LIMIT, 21), (1, FALLS_AT, 10)}


@each(LOSING)
def test_training_starts_its_clocks_apart_and_evaluation_does_not(make):
    with open_given(make(32), 32) as envs:
        assert set(envs.reset()[:, 2]) >= set(range(1, LIMIT - 1))
        assert not envs.reset(0, EVALUATION)[:, 1:].any()


def test_value_targets_are_those_of_rsl_rl():
    from rsl_rl.runners import OnPolicyRunner

    model = {"class_name": "MLPModel", "hidden_dims": [8]}
    settings = {
        "num_steps_per_env": 16,
        "obs_groups": {"actor": ["policy"], "critic": ["policy"]},
        "algorithm": {"class_name": "PPO", "gamma": 0.9, "lam": 0.8},
        "actor": model | {"distribution_cfg": {"class_name": "GaussianDistribution"}},
        "critic": dict(model),
    }
    env = Plain()
    theirs = OnPolicyRunner(env, settings).alg
    with torch.no_grad():
        observation = env.get_observations()
        for _ in range(16):
            observation, *result = env.step(theirs.act(observation.clone()))
            theirs.process_env_step(observation, *result)
        theirs.compute_returns(observation)

    with open_given(Plain(), 4) as envs:
        first = envs.reset(0, EVALUATION)
        steps = play(envs, 16)

    def column(name):
        return torch.tensor(np.stack([getattr(step, name) for step in steps], 1))

    @torch.no_grad()
    def value(encoded):
        groups = observation.new_zeros(64).set("policy", encoded[..., 1:].flatten(0, 1))
        return theirs.critic(groups).view(4, 16, 1)

    before = torch.cat([torch.tensor(first)[:, None], column("observation")[:, :-1]], 1)
    after = value(column("next_observation")), column("reward"), column("done"), column("terminated")
    _, targets = generalized_advantage_estimate(0.9, 0.8, value(before), *after)
    torch.testing.assert_close(targets, theirs.storage.returns.transpose(0, 1))


@each(LOSING)
def test_a_run_evaluates_logs_and_resumes_on_one_simulator(make, tmp_path, capsys):
    env, made = make(), simulators.Robots.made
    run = sotarl.train("ppo", SMOKE, env=env, folder=tmp_path)
    longer = SMOKE | {"collector.total_frames": 2 * metrics(tmp_path)[-1]["step"]}
    sotarl.train("ppo", longer, env=env, folder=tmp_path)
    assert "This resume is not exact" in capsys.readouterr().out
    assert simulators.Robots.made == made
    rows = metrics(tmp_path)
    assert {row["eval/reward"] for row in rows if "eval/reward" in row} == {MEAN_RETURN}
    for row in rows:
        assert {k: x for k, x in row.items() if "env/" in k} == {"env/Reward/rows": 1.5, "env/level": 2}
    assert sotarl.evaluate(run.policy, env, episodes=8)["eval/reward"] == MEAN_RETURN


@pytest.mark.parametrize(
    ("keys", "env"),
    [
        ({"env.library": "rsl_rl", "env.name": "robot_simulators:Plain"}, None),
        ({}, lambda num_envs: Plain(2)),
    ],
)
def test_a_function_is_called_once(keys, env, tmp_path):
    made = simulators.Robots.made
    keys = SMOKE | {"collector.env_per_collector": 2, "logger.video": True} | keys
    assert sotarl.train("ppo", keys, env=env, folder=tmp_path).objective == MEAN_RETURN
    assert simulators.Robots.made == made + 1


def test_no_stored_step_crosses_an_evaluation():
    keys = "env.library=rsl_rl", "env.name=robot_simulators:Plain", "collector.env_per_collector=4"
    with open_loop("sac", *keys, "env.kwargs.final=true", "env.kwargs.bound=1") as loop:
        stored = []
        loop.collector.connect(lambda step: stored.append({key: x.clone() for key, x in step.items()}))
        for _ in range(3):
            for _ in range(5):
                loop.collector.collect()
            loop.collector.envs.reset(0, EVALUATION)
            play(loop.collector.envs, 2)
            loop.collector.restart()
    for step in stored:
        assert torch.equal(step["next", "observation"][..., 1:], step["observation"][..., 1:] + 1)


@each({"a stated limit": Plain, "a measured one": simulators.LikeManiSkill})
def test_frequent_evaluations_leave_training_whole_episodes(make, tmp_path, capsys):
    keys = {"collector.frames_per_batch": 8, "optim.batch_size": 8, "optim.epochs": 1, "logger.eval_iter": 8}
    keys |= {"collector.total_frames": 112, "logger.verdict": False}
    sotarl.train("ppo", SMOKE | keys, env=make(), folder=tmp_path)
    evaluated = [row for row in metrics(tmp_path) if "eval/reward" in row]
    assert evaluated[1]["step"] - evaluated[0]["step"] == 2 * LIMIT * 4
    assert evaluated[1]["train/episode_length"] > FALLS_AT
    assert capsys.readouterr().out.count("each waits until") == 1
    sotarl.train("ppo", SMOKE | keys | {"collector.total_frames": 8}, env=make(), folder=tmp_path / "short")
    assert "each waits until" not in capsys.readouterr().out  # The last evaluation never does.


def test_evaluation_scores_and_follows_rows_from_all_over_a_simulator(tmp_path):
    class SortedRows(Plain):
        def move(self, actions):
            flags = super().move(actions)
            self.reward.copy_(torch.arange(self.num_envs) / LIMIT)
            return flags

    keys = {"collector.frames_per_batch": 256, "optim.epochs": 1, "logger.num_test_episodes": 4}
    run = sotarl.train("ppo", SMOKE | keys, env=SortedRows(128), folder=tmp_path)
    assert run.objective == pytest.approx(np.mean([0, 32, 64, 96]))
    assert not any("the same one" in finding for finding in run.verdict.findings)


def test_a_wrappers_own_space_counts():
    class Percent(gymnasium.ActionWrapper):
        single_action_space = gymnasium.spaces.Box(-100, 100, (1,))

        def action(self, action):
            return action / 100

    with open_given(Percent(LikeIsaacLab(bound=1)), 4) as envs:
        envs.reset(0, EVALUATION)
        assert (envs.step(np.ones((4, 1), np.float32)).next_observation[:, 0] == 1).all()


def test_an_evaluation_episode_that_is_cut_is_not_followed_by_its_rest():
    with open_given(LikeIsaacLab(1)) as envs:
        envs.reset(0, EnvSeeding(0, evaluation=True, step_limit=4))
        assert [x.reward for step in play(envs, 2 * LIMIT) for x in step.episodes] == [10, 10]


def test_a_vec_env_that_ignores_its_clock_finishes_its_episodes_unscored():
    class OwnClock(Plain):
        def move(self, actions):
            self.episode_length_buf.copy_(self.age)
            return super().move(actions)

    with open_given(OwnClock(1)) as envs:
        envs.reset(0, EVALUATION)
        assert [x.length for step in play(envs, 2 * LIMIT) for x in step.episodes] == [LIMIT]


@each(LOSING)
def test_an_algorithm_that_needs_last_observations_is_refused(make, tmp_path):
    with pytest.raises(UserError, match=r"SAC learns from .*final_obs"):
        sotarl.train("sac", SMOKE, env=make(bound=1), folder=tmp_path)


@each(WHOLE)
def test_it_is_not_where_the_simulator_gives_them(make):
    with open_given(make(), 4) as envs:
        envs.check_resets("SAC")
        assert envs.backend.device == torch.device("cpu")


@each({name: WHOLE[name] for name in WHOLE if "maniskill" in name})
def test_maniskills_values_are_those_of_an_episodes_last_step(make):
    with open_given(make(2), 2) as envs:
        envs.reset()
        assert [x.info for step in play(envs, LIMIT) for x in step.episodes] == [
            {"success": x} for x in (0, 1)
        ]
        assert envs.pop_logged() == {"env/age": (LIMIT + FALLS_AT) / 2}


def test_a_final_observation_that_lacks_a_group_counts_as_lost():
    class ActorsOnly(Plain):
        def step(self, actions):
            result = super().step(actions)
            del result[3]["final_obs"]["critic"]
            return result

    with open_given(ActorsOnly(final=True), 4) as envs:
        envs.check_resets()
        with pytest.raises(UserError, match="final_obs"):
            envs.check_resets("SAC")


def test_a_finite_horizon_ends_in_a_termination():
    class WithoutTimeOuts(Plain):
        def step(self, actions):
            return *super().step(actions)[:3], {}

    finite = LikeIsaacLab(1)
    finite.cfg.is_finite_horizon = True
    for env in (finite, WithoutTimeOuts(1)):
        with open_given(env) as envs:
            envs.reset(0, EVALUATION)
            assert play(envs, LIMIT)[-1].terminated.all()


def test_an_env_that_rsl_rl_has_stepped_in_inference_mode_goes_on():
    env = Plain()
    with torch.inference_mode():
        env.step(torch.zeros(4, 1))
    with open_given(env, 4) as envs:
        envs.reset(0, EVALUATION)
        assert play(envs, 2)[-1].reward.tolist() == [[2]] * 4


def test_what_does_not_fit_a_simulator_is_refused():
    with pytest.raises(UserError, match="simulator's own time limit"):
        open_given(Plain(), 4, max_episode_steps=3)
    env = LikeIsaacLab()
    env.groups["critic"] = torch.zeros(4, 5)
    with open_given(env, 4) as envs, pytest.raises(UserError, match=r"\['critic'\] as .*\[4, 5\].*\[4, 1\]"):
        envs.reset()


@pytest.mark.slow
def test_no_action_is_clipped_by_a_saved_policy_or_an_export(tmp_path):
    import onnxruntime

    run = sotarl.train("ppo", SMOKE | {"network.activation": "relu"}, env=Plain(), folder=tmp_path / "run")
    policy = sotarl.load_policy(run.folder)
    far = {"policy": np.float32([1e6, -1e6]), "critic": np.float32([0])}
    assert abs(policy(far)) > 10
    run.export(tmp_path / "policy.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    inputs = {x.name: far[x.name.removeprefix("observation_")][None] for x in session.get_inputs()}
    np.testing.assert_allclose(session.run(None, inputs)[0][0], policy(far), rtol=1e-4)
