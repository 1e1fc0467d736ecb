"""Self-play: its returns, what it learns, its opponents, and the judges behind the results page."""

import functools
import json
import random

import game_envs
import numpy as np
import pettingzoo
import pytest
import torch
from helpers import ROOT, assert_same_training, metrics, open_loop, small_task, train, untimed_metrics
from pettingzoo.test import api_test
from torch.distributions import Categorical, kl_divergence
from torch.nn.functional import mse_loss

import sotarl
from sotarl import cli
from sotarl.common.errors import UserError

HEAP = ["env.name=game_envs:Heap", "compile.compile=false"]
LEARN = ["collector.env_per_collector=32", "collector.frames_per_batch=256", "optim.batch_size=128"]
LEARN += ["optim.lr=1e-2", "logger.eval_iter=2048", "logger.log_iter=2048", "checkpoint.interval=100000"]


@pytest.fixture
def judges(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    from benchmarks import games

    return games


@functools.cache
def heap_values(stones):
    """For the mover, by the stones that it takes."""
    values = {}
    for take in range(1, min(stones, 3) + 1):
        later = 1 if take == stones else max(heap_values(stones - take).values()) * (1 if take == 2 else -1)
        values[take] = later - game_envs.Heap.FEE * (take == 3)
    return values


def perfect_heap(stones):
    return max(heap_values(stones), key=heap_values(stones).get)


def heap_mistakes(policy):
    moves = {stones: policy(stones, action_mask=np.arange(3) < stones) for stones in range(1, 10)}
    return [x for x, move in moves.items() if heap_values(x)[move] < max(heap_values(x).values())]


def train_heap(folder, *overrides):
    train("self_play", folder, *HEAP, *LEARN, "collector.total_frames=8192", *overrides)
    return sotarl.load_policy(folder, trust=True)


@pytest.fixture(scope="module")
def heap(tmp_path_factory):
    folder = tmp_path_factory.mktemp("heap")
    return folder, train_heap(folder, "env.kwargs.scale=100", "logger.num_test_episodes=40")


def test_targets_follow_each_player_from_one_of_its_moves_to_the_next():
    gamma, lmbda = 0.9, 0.6
    keys = [
        f"optim.gamma={gamma}",
        f"loss.gae_lambda={lmbda}",
        "loss.random_moves=0.3",
        "env.max_episode_steps=4",
    ]
    with open_loop("self_play", *HEAP, *keys, "env.kwargs.scale=7") as loop, torch.no_grad():
        agent, rollout = loop.agent, loop.rollout
        agent.model.network.layers[-1].weight.normal_()
        loop._collect()
        agent.after_rollout(rollout)
        found = agent.targets(rollout)
        policy, values = agent.model(rollout["observation"].flatten(0, 1))
        next_values = agent.model(rollout["next", "observation"].flatten(0, 1))[1].reshape(2, 32, 2)
    after = rollout["next"]
    seats = after["seats"].long()
    assert (after["done"] & ~after["terminated"]).any() and (seats[..., 0] == seats[..., 1]).any()
    rewards = (
        after["seat_rewards"] / (after["seat_rewards"][..., 0].square().sum() / after["done"].sum()) ** 0.5
    )

    def return_of(player, env, step):
        reward = rewards[env, step, player]
        if after["terminated"][env, step]:
            return reward
        is_next = seats[env, step, 1] == player
        value = next_values[env, step, 0 if is_next else 1]
        if after["done"][env, step] or step == 31:
            return reward + gamma * value
        later = return_of(player, env, step + 1)
        return reward + gamma * ((1 - lmbda) * value + lmbda * later if is_next else later)

    expected = torch.zeros(2, 32, 2)
    for env, step, other in np.ndindex(2, 32, 2):
        expected[env, step, other] = return_of(seats[env, step, 0] ^ other, env, step)
    torch.testing.assert_close(found["value_target"], expected)
    torch.testing.assert_close(found["advantage"].flatten(), expected[..., 0].flatten() - values[:, 0])
    legal = rollout["observation"][..., -3:].sum(-1).flatten()
    chance = 0.7 * policy.log_probs.exp()[range(64), rollout["action"].flatten()] + 0.3 / legal
    torch.testing.assert_close(found["log_prob"].flatten(), chance.log())


def test_the_loss_and_the_average_a_quarter_through_the_budget(monkeypatch):
    keys = [
        "entropy_coeff=0.4",
        "final_entropy_coeff=0.2",
        "random_moves=0.4",
        "kl_coeff=3",
        "critic_coeff=5",
    ]
    with open_loop("self_play", *small_task("self_play"), *(f"loss.{key}" for key in keys)) as loop:
        agent = loop.agent
        loop.iterate()
    agent.frames.fill_(64)
    head = agent.model.network.layers[-1].weight
    head.data.normal_(0, 0.3)
    earlier = agent.average.network.layers[-1].weight.clone()
    agent.after_rollout(loop.rollout)
    torch.testing.assert_close(agent.average.network.layers[-1].weight, (head + 0.2 * earlier) / 1.2)

    losses = []
    monkeypatch.setattr(agent.optim, "minimize", losses.append)
    batch = loop.data
    agent.update(batch)
    outputs = agent.model.network(batch["observation"])
    new, old = Categorical(logits=outputs[:, :2]), Categorical(logits=batch["all_log_probs"])
    ratio = (0.7 * new.probs.gather(1, batch["action"]) + 0.3 / 2) / batch["log_prob"].exp()
    gain = torch.minimum(ratio * batch["advantage"], ratio.clamp(0.8, 1.2) * batch["advantage"])
    error = mse_loss(outputs[:, 2:], batch["value_target"])
    expected = -gain.mean() + (3 * kl_divergence(new, old) - 0.35 * new.entropy()).mean() + 5 * error / 2
    torch.testing.assert_close(losses, [expected])


def test_it_solves_a_game_with_extra_turns_and_fees_whatever_their_unit(heap):
    folder, policy = heap
    assert heap_mistakes(policy) == []
    first, second, *_ = [row for row in metrics(folder) if "eval/reward" in row]
    assert "eval/reward_against_earlier" not in first and "eval/reward_against_earlier" in second


@pytest.mark.slow
def test_it_does_not_with_a_rate_of_zero(tmp_path):
    assert heap_mistakes(train_heap(tmp_path, "optim.lr=0"))


def test_a_run_from_a_policy_file_keeps_what_that_has_learnt(heap, tmp_path):
    folder, _ = heap
    train("self_play", tmp_path, *HEAP, f"pretrained={folder / 'policy.pt'}", "optim.lr=0")
    before, after = (torch.load(each / "policy.pt")["weights"] for each in (folder, tmp_path))
    networks = [key for key in before if key.startswith("average.")]
    assert networks and all(torch.equal(before[key], after[key]) for key in networks)


def test_each_player_of_a_general_sum_game_seeks_its_own_return(tmp_path):
    game = game_envs.Trust
    config = {"budget": "smoke", "collector.total_frames": 1024, "optim.lr": 1e-2, "logger.eval_iter": 1024}
    config |= {"collector.env_per_collector": 1, "checkpoint.interval": 1024}
    policy = sotarl.train("self_play", config, env=game(), folder=tmp_path).policy
    assert (policy(0), policy(1)) == (1, 1)
    scores = sotarl.evaluate(policy, game, 4, opponent=lambda seat: 1 - seat)
    assert (scores["eval/seat_0_reward"], scores["eval/seat_1_reward"]) == (0, 3)
    assert (scores["eval/reward"], scores["eval/wins"], scores["eval/losses"]) == (1.5, 0, 0.5)


def test_the_other_plays_on_when_a_player_has_left():
    scores = sotarl.evaluate(lambda seat: 1, game_envs.LeavesEarly, 2, opponent=lambda seat: 1)
    assert (scores["eval/episode_length"], scores["eval/seat_1_reward"]) == (2, 3)


def test_an_opponent_sees_only_its_own_turns_and_plays_both_seats():
    seen = {"policy": [], "opponent": []}

    def player(name):
        return lambda seat: seen[name].append(seat) or 1

    sotarl.evaluate(player("policy"), game_envs.Trust(), 4, opponent=player("opponent"))
    assert seen == {"policy": [0, 1, 0, 1], "opponent": [1, 0, 1, 0]}


def test_policies_functions_and_random_play_meet(heap, capsys, monkeypatch):
    folder, policy = heap
    assert sotarl.evaluate(policy)["eval/reward"] == metrics(folder)[-1]["eval/reward"] > 50
    against_perfect = sotarl.evaluate(policy, opponent=perfect_heap)["eval/reward"]
    assert against_perfect == sotarl.evaluate(policy, opponent=policy)["eval/reward"] < 50
    capsys.readouterr()
    words = ["eval", "random", "env.name=game_envs:Heap", "--episodes", "40", "--opponent", str(folder)]
    monkeypatch.setattr("sys.argv", ["sotarl", *words])
    cli.main()
    assert json.loads(capsys.readouterr().out)["eval/reward"] < -0.5
    with pytest.raises(UserError, match="opponent gave the action 3, which the env's action mask forbids"):
        sotarl.evaluate("random", game_envs.Heap, 40, opponent=lambda stones: 3)
    assert sotarl.evaluate("random", "classic/tictactoe-v3")["eval/episode_length"] >= 5
    with pytest.raises(UserError, match="opponent needs a turn-based game"):
        sotarl.evaluate("random", "CartPole-v1", opponent="random")


def test_a_game_by_its_id_resumes_exactly_and_plays_in_a_users_loop(tmp_path):
    config = {"budget": "smoke", "env.name": "classic/connect_four-v3", "logger.eval_iter": 64}
    sotarl.train("self_play", config, folder=tmp_path / "whole")
    sotarl.train("self_play", config, folder=tmp_path / "split", on_log=lambda row: row["step"] >= 128)
    sotarl.train("self_play", config, folder=tmp_path / "split")
    assert_same_training(tmp_path / "whole", tmp_path / "split")
    assert untimed_metrics(tmp_path / "whole") == untimed_metrics(tmp_path / "split")

    policy = sotarl.load_policy(tmp_path / "split")
    env = pettingzoo.make("aec", "classic/connect_four-v3")
    env.reset()
    observation = env.last()[0] | {"action_mask": np.int8([0, 1, 0, 0, 1, 0, 0])}
    assert set(policy.batch([observation] * 100, sample=True)) == {1, 4}


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["c", "onnx"])
def test_a_policy_that_reads_a_board_is_exported(ending, tmp_path, capsys, monkeypatch):
    train("self_play", tmp_path / "run", "env.name=classic/connect_four-v3")
    monkeypatch.setattr(
        "sys.argv", ["sotarl", "export", f"{tmp_path}/run", "-o", f"{tmp_path}/policy.{ending}"]
    )
    cli.main()
    assert "acts as the saved policy does" in capsys.readouterr().out


def test_a_game_is_filmed(tmp_path):
    keys = ["collector.total_frames=64", "logger.video=true", "env.kwargs.screen_height=64"]
    train("self_play", tmp_path, *keys)
    assert list((tmp_path / "videos").iterdir())


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("dqn", ["env.name=game_envs:Heap"], "turn-based.*Use self_play"),
        ("ppo", ["env.name=classic/tictactoe-v3"], "turn-based.*self_play"),
        ("self_play", ["env.name=CartPole-v1"], "is not one. Use ppo"),
        ("self_play", ["env.name=classic/tictactoe-v9"], "classic/tictactoe-v3"),
        ("self_play", ["env.kwargs.size=4"], "env.kwargs does not fit"),
        ("self_play", [*HEAP, "env.kwargs.players=3"], "3 players, but self_play trains games of two"),
        ("self_play", [*HEAP, "env.frame_stack=2"], "takes no env.frame_stack"),
        ("self_play", ["env.name=game_envs:KeepsTheTurn"], "north has left the game, but keeps the turn"),
    ],
)
def test_refusals(name, options, message, tmp_path):
    with pytest.raises(UserError, match=message):
        train(name, tmp_path, *options)


@pytest.mark.filterwarnings("ignore")
def test_kuhns_judge_gives_the_known_figures(judges):
    from examples.kuhn_poker import KuhnPoker

    api_test(KuhnPoker(), 20)
    assert judges.kuhn_exploitability(np.full((3, 4), 0.5)) == pytest.approx(11 / 24)
    equilibrium = np.array([[0.2, 1 / 3, 0, 0], [0, 0, 1 / 3, 0.2 + 1 / 3], [0.6, 1, 1, 1]])
    assert judges.kuhn_exploitability(equilibrium) == pytest.approx(0, abs=1e-12)


def test_the_best_response_beats_a_simple_rule_but_not_perfect_play(judges):
    @functools.cache
    def best(own, other):
        """The value and the move."""
        options = [
            (1 if judges.wins(own, cell, 3, 3, 3) else -best(other, own | {cell})[0], cell)
            for cell in set(range(9)) - own - other
        ]
        return max(options, default=(0, None))

    def perfect(observation):
        return best(*(frozenset(np.flatnonzero(observation["observation"][..., x])) for x in (0, 1)))[1]

    for seat in (0, 1):
        assert judges.tictactoe_result(perfect, seat) == 0
        assert judges.tictactoe_result(lambda x: x["action_mask"].argmax(), seat) == -1


def test_the_search_agrees_with_pettingzoos_own_rules(judges):
    def after(moves):
        env.reset()
        for move in moves:
            env.step(move)
        return env.observe(env.agent_selection)

    def value(moves, depth):
        legal = np.flatnonzero(after(moves)["action_mask"])
        if any(env.rewards.values()):
            return 1
        return -max((value([*moves, move], depth - 1) for move in legal), default=0) if depth > 1 else 0

    env = pettingzoo.make("aec", "classic/connect_four-v3").unwrapped
    generator = random.Random(0)
    moves, seen = [], set()
    for _ in range(30):
        observation = after(moves)
        values = {move: value([*moves, move], 2) for move in np.flatnonzero(observation["action_mask"])}
        board = (frozenset(np.flatnonzero(observation["observation"][..., x])) for x in (0, 1))
        assert judges.connect_four_values(*board, 2) == values
        assert values[judges.search_of_depth_2(observation)] == max(values.values())
        seen |= set(values.values())
        moves.append(generator.choice([move for move in values if values[move] < 1]))
    assert seen == {-1, 0, 1}


@pytest.mark.slow
def test_the_preset_bluffs_in_kuhn_poker(judges, tmp_path):
    train(
        "self_play",
        tmp_path,
        "preset=self_play/small",
        "budget=full",
        "env.name=examples.kuhn_poker:KuhnPoker",
    )
    assert judges.kuhn_exploitability(judges.kuhn_bets(sotarl.load_policy(tmp_path))) < 0.05
