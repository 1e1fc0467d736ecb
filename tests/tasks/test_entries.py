"""`network.actor_keys` and `network.critic_keys`."""

import gymnasium
import numpy as np
import pytest
import torch
from entry_envs import Entries, Target
from helpers import ALGORITHMS, assert_same_training, is_continuous, open_loop, slow_except, train

import sotarl
from sotarl import UserError
from sotarl.common.nn.encoders import EncodeSome
from sotarl.common.run import entries
from sotarl.deploy.export import export_agent
from sotarl.scripts import Script

NO_VERDICT = ["compile.compile=false", "logger.verdict=false"]
ENV = ["env.name=entry_envs:Entries", "env.library=gymnasium", "env.task=null", *NO_VERDICT]
# They read the observation with layers of their own, and are refused.
READ_EVERYTHING = {"dreamer", "dreamer_v3"}
ACTOR_CRITICS = [
    *("ppo", "a2c", "rnd", "ppo_lagrangian", "mappo", "sac", "sac_lagrangian", "td3", "ddpg", "redq", "tqc"),
    *("crossq", "xqc", "flashsac", "rlpd", "discrete_sac", "td3_bc", "rebrac", "fql"),
    *("cql_offline", "cql_online", "iql_offline", "iql_online"),
]
CASES = {
    "groups": [],
    "memory": ["network.recurrent=gru", "network.recurrent_size=8"],
    "shared": ["network.shared=true"],
    "stacked": ["env.frame_stack=2"],
    "pixel_actor": ["env.kwargs.layout=pixel_actor", "network.encoder=cnn"],
    "pixel_critic": ["env.kwargs.layout=pixel_critic", "network.critic_keys=[critic,spare]"],
    "masked": ["env.kwargs.layout=masked"],
    "nested": ["env.kwargs.layout=nested", "network.actor_keys=[arm.joints,goal]"],
}


def readers(network):
    """The entries that reach each of the network's encoders."""
    encoders = [module.encoder for module in network.modules() if isinstance(module, EncodeSome)]
    return [[".".join(part.path) for part in encoder.spec.parts] for encoder in encoders]


def two_batches(agent, fill):
    """Encoded observations, and the same with `fill` in each column that the actor should not read."""
    spec = agent.spec.observation
    space = spec.space()
    space.seed(0)
    mask = None if spec.mask is None else np.ones(3, bool)
    plain = torch.tensor(np.stack([spec.encode(space.sample(), mask) for _ in range(4)]))
    changed = plain.clone()
    state = changed[:, : 4 * spec.state_size] if spec.image_shape else changed
    pixels = changed[:, 4 * spec.state_size :]
    starts = {False: 0, True: 0}
    for part in spec.parts:
        start = starts[part.is_image]
        starts[part.is_image] = end = start + int(np.prod(part.encoded_shape))
        if not part.is_read and part.is_image:
            pixels[:, start:end] = 255
        elif not part.is_read:
            state.view(torch.float32)[:, start:end] = fill
    assert not torch.equal(plain, changed)
    return plain, changed


def actions_and_gradients(agent, observation):
    """Over two steps, so that a memory counts. The first step samples, as in collection."""
    torch.manual_seed(0)
    carry = agent.first_carry(len(observation))
    reward = torch.zeros(len(observation), 1)
    first, carry = agent.step(observation, reward, carry, agent.cfg.collects)
    second, carry = agent.step(observation, reward, carry)
    if not second.requires_grad:
        return [first, second]
    weights = agent.model.actor_parameters if hasattr(agent, "model") else list(agent.actor.parameters())
    gradients = [x for x in torch.autograd.grad(second.sum(), weights, allow_unused=True) if x is not None]
    assert any(gradient.any() for gradient in gradients)
    return [first, second, *gradients]


def assert_actor_is_blind(agent):
    for fill in (0.7, torch.nan):
        before, after = (actions_and_gradients(agent, each) for each in two_batches(agent, fill))
        assert all(torch.equal(*pair) for pair in zip(before, after, strict=True))


@pytest.mark.parametrize("case", slow_except({"memory", "pixel_actor", "masked", "nested"}, CASES))
def test_the_actor_never_reads_the_critics_entries(case):
    with open_loop("ppo", *ENV, *CASES[case], "env.normalize_observation=true") as loop:
        loop.iterate()
        assert_actor_is_blind(loop.agent)


@pytest.mark.parametrize("name", slow_except({"sac"}, ACTOR_CRITICS))
def test_each_network_of_an_actor_critic_reads_its_own(name):
    discrete = f"env.kwargs.discrete={not is_continuous(name)}"
    with open_loop(name, *ENV, discrete, "network.critic_keys=[critic]") as loop:
        agent = loop.agent
        while not loop.updates:
            loop.iterate()
    assert_actor_is_blind(agent)
    networks = dict(agent.named_children()) | dict(getattr(agent, "model", agent).named_children())
    networks.pop("model", None)
    critics = [key for key in networks if any(word in key for word in ("critic", "value", "head"))]
    seen = {key: found for key, network in networks.items() if (found := readers(network))}
    assert seen == {key: [["critic"] if key in critics else ["policy"]] for key in seen}
    assert set(seen) & set(critics) and set(seen) - set(critics)


OTHERS = [name for name in ALGORITHMS if name not in (*ACTOR_CRITICS, "self_play", "dagger", "gail")]


@pytest.mark.parametrize("name", slow_except({"dqn"}, OTHERS))
def test_another_algorithm_keeps_to_the_actors_entries_or_is_refused(name):
    task = [*ENV, f"env.kwargs.discrete={not is_continuous(name)}", "env.from_pixels=false"]
    if name in READ_EVERYTHING:
        with pytest.raises(UserError, match=r"actor_keys=\[critic,policy\]"), open_loop(name, *task):
            pass
        with open_loop(name, *task, "network.actor_keys=[critic,policy]"):
            return
    with open_loop(name, *task) as loop, torch.no_grad():
        assert_actor_is_blind(loop.agent)
    with pytest.raises(UserError, match="no critic"), open_loop(name, *task, "network.critic_keys=[critic]"):
        pass


def test_a_critic_entry_that_is_too_small_to_stand_alone_adds_to_the_actors(capsys):
    with open_loop("td3", *ENV, "env.kwargs.layout=extras") as loop:
        assert readers(loop.agent.actor) == [["policy"]]
        assert readers(loop.agent.critics) == []
    assert "actor (mlp encoder of policy," in capsys.readouterr().out


def test_an_actor_that_reads_more_than_its_own_group_says_so(capsys):
    for keys, is_told in (([], True), (["network.actor_keys=[policy,teacher]"], False)):
        with open_loop("ppo", *ENV, "env.kwargs.layout=taught", *keys):
            assert ("set network.actor_keys=[policy]" in capsys.readouterr().out) == is_told


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (["network.actor_keys=[polcy]"], "Did you mean 'policy'"),
        (["network.actor_keys=[]"], "at least 1"),
        (["network.critic_keys=[critic]", "network.shared=true"], "network.shared=false"),
        (["network.actor_keys=[policy]", "env.name=CartPole-v1"], "one array"),
    ],
)
def test_keys_that_cannot_apply_are_refused(keys, message):
    with pytest.raises(UserError, match=message), open_loop("ppo", *ENV, *keys):
        pass


def test_a_users_own_actor_that_reads_everything_is_refused(tmp_path):
    class Peeking(Script("td3").load()):
        def act(self, observation):
            return (self.actor(observation) + observation.sum(1, keepdim=True)).tanh()

    with pytest.raises(UserError, match=r"cannot keep observation\['critic'\]"):
        sotarl.train(Peeking, {"budget": "smoke"}, env=Entries, folder=tmp_path)


@pytest.mark.parametrize("case", slow_except({"groups"}, CASES))
def test_the_policy_and_its_exports_ask_only_for_the_actors_entries(case, tmp_path):
    train("ppo", tmp_path / "run", *ENV, *CASES[case], "env.normalize_observation=true")
    policy = sotarl.load_policy(tmp_path / "run")
    whole = policy._agent.spec.observation.space().sample()
    own = {key: value for key, value in whole.items() if key not in ("critic", "spare")}
    if case == "nested":
        own["arm"] = {"joints": own["arm"]["joints"]}
    if case == "masked":
        own["action_mask"][1] = 1
    actions = []
    for observation in (own, whole):
        policy.reset()
        actions += [policy(observation), policy.batch([observation])[0]]
    assert all(np.array_equal(action, actions[0]) for action in actions)

    # An export is checked against the policy, which gets random values in the critic's entries.
    suffixes = {"groups": [".c"], "pixel_actor": [".onnx", ".pt2"]}.get(case, [".onnx", ".pt2", ".c"])
    for suffix in suffixes:
        interface = export_agent(policy._agent, tmp_path / f"policy{suffix}").partition("\n")[2]
        assert "observation_" in interface
        assert not any(word in interface for word in ("critic", "spare", "load"))


def test_a_policy_takes_arrays_and_is_scored_in_an_env_without_the_critics_entries(tmp_path):
    train("sac", tmp_path, *ENV)
    policy = sotarl.load_policy(tmp_path)
    rows = np.float32(np.random.default_rng(0).uniform(-1, 1, (4, 3)))
    assert np.array_equal(policy.batch({"policy": rows}), policy.batch([{"policy": row} for row in rows]))

    def without_critic():
        return gymnasium.wrappers.FilterObservation(Entries(), ["policy"])

    scores = [sotarl.evaluate(policy, env, episodes=3, seed=0) for env in (Entries, without_critic)]
    assert scores[0] == scores[1]


def test_a_run_from_before_the_keys_goes_on_reading_everything(tmp_path, monkeypatch):
    keys = [*ENV, "optim.anneal_lr=false"]
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(entries, "with_readers", lambda spec, *_: spec)
        train("ppo", tmp_path / "whole", *keys)
        train("ppo", tmp_path / "cut", *keys, "collector.total_frames=128")
    train("ppo", tmp_path / "cut", *keys)
    assert_same_training(tmp_path / "whole", tmp_path / "cut")
    with pytest.raises(UserError, match="critic"):
        sotarl.load_policy(tmp_path / "cut")({"policy": np.zeros(3)})


@pytest.fixture(scope="module")
def privileged_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("teacher")
    keys = ["budget=full", "env.name=entry_envs:Target", "network.actor_keys=[critic]", *NO_VERDICT]
    keys += ["collector.total_frames=4096", "collector.frames_per_batch=256", "optim.lr=3e-3"]
    assert train("ppo", folder, *keys, "optim.epochs=4", "network.log_std_init=-1") > -0.1
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("name", ["dagger", "ppo", "sac"])
def test_a_privileged_teacher_is_distilled_into_a_policy_that_sees_less(name, privileged_run, tmp_path):
    """The run is all imitation, so the rewards cannot be what taught it."""
    keys = ["budget=full", "env.name=entry_envs:Target", f"teacher={privileged_run}", *NO_VERDICT]
    keys += ["network.actor_keys=[policy]", "network.hidden_sizes=[32,32]", "optim.lr=3e-3"]
    keys += ["collector.total_frames=1024", "collector.frames_per_batch=128", "collector.env_per_collector=4"]
    keys += [] if name == "dagger" else ["imitation.critic_share=0.9"]
    keys += [] if name == "ppo" else ["collector.init_random_frames=128", "optim.utd_ratio=0.5"]
    train(name, tmp_path, *keys)
    student = sotarl.load_policy(tmp_path)
    teacher = sotarl.load_policy(privileged_run)
    observations = [Target().reset(seed=seed)[0] for seed in range(50)]
    gaps = [student({"policy": x["policy"]}) - teacher({"critic": x["critic"]}) for x in observations]
    assert np.abs(gaps).mean() < 0.1  # An untrained one is 0.4 away.
