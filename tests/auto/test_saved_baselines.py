import pytest

import sotarl

PPO = {"budget": "smoke", "device": "cpu", "collector.total_frames": 128, "logger.verdict": False}


def test_a_baseline_samples_only_if_it_does_so_alone(tmp_path, monkeypatch):
    monkeypatch.setattr("sotarl.common.run.contest.Contest.settle", lambda *_: False)  # No extra episodes.
    keys = PPO | {"env.name": "auto_envs:Puck", "env.kwargs.length": 8}
    greedy = sotarl.train("ppo", keys, folder=tmp_path / "greedy")
    keys |= {"env.self_contained": True, "logger.test_sample": True, "logger.verdict": True}
    sampling = sotarl.train("ppo", keys | {"logger.baseline": greedy.folder}, folder=tmp_path / "sampling")
    assert sampling.objective != greedy.objective == pytest.approx(sampling.verdict.baseline_reward)
    for ours, theirs in ((greedy, sampling), (sampling, greedy)):
        scores = sotarl.evaluate(ours.policy, baseline=theirs.policy)
        assert scores["baseline/reward"] == pytest.approx(theirs.objective)


@pytest.mark.slow
def test_a_baseline_reads_codes_as_it_did_in_training(tmp_path):
    keys = PPO | {"env.name": "auto_envs:Board-v0"}
    wrappers = {"env.wrappers": ["sotarl.common.envs.codes.CodesAsValues"]}
    pixels = sotarl.train("ppo", keys, folder=tmp_path / "pixels").policy
    values = sotarl.train("ppo", keys | wrappers, folder=tmp_path / "values").policy
    for ours, theirs in ((pixels, values), (values, pixels)):
        assert sotarl.evaluate(ours, baseline=theirs)["baseline/episode_length"] == 20
