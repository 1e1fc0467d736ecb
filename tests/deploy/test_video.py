"""`sotarl video` and `logger.video`, read back from their files."""

import contextlib
from pathlib import Path

import gymnasium
import imageio.v2 as imageio
import numpy as np
import pytest
import torch
from deploy_envs import Fading
from helpers import assert_same_training, compose, train, untimed_metrics
from PIL import Image

import sotarl
from sotarl.common.envs.make import make_envs
from sotarl.common.envs.seeding import EnvSeeding
from sotarl.common.run.evaluation import EvaluationPlan, evaluate
from sotarl.common.run.metrics import MetricsLog
from sotarl.deploy import predictions, video
from sotarl.deploy.movie import VIDEO_MARK, Movie
from sotarl.scripts import Script

FADING = "env.name=deploy_envs:Fading-v0"
FADING_PIXELS = [FADING, "env.from_pixels=true", "env.image_size=24", "env.frame_stack=2", "env.frame_skip=1"]
CONTROL = ["env.library=dm_control", "env.name=cartpole", "env.task=balance", "env.frame_skip=2"]
PIXELS = ["env.from_pixels=true", "env.image_size=64"]


def read(path):
    with imageio.get_reader(path) as reader:
        return np.array([np.asarray(frame) for frame in reader.iter_data()]), reader.get_meta_data()["fps"]


def untrained(name, *overrides):
    cfg = compose(name, *overrides)
    envs = make_envs(cfg.env, 1, EnvSeeding(cfg.seed, evaluation=True))
    return Script(name).load()(cfg, envs.spec).eval(), cfg, envs


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    train("a2c", folder, FADING)
    return folder


def test_an_mp4_and_a_gif_hold_each_step_at_the_envs_rate(run, sotarl_command):
    assert "episode of 10 steps" in sotarl_command("video", run, "--trust")
    frames, fps = read("video.mp4")
    assert fps == 20 and frames.shape[1:] == (176, 260, 3)
    np.testing.assert_allclose(frames[:, 50, 50, 0], 20 * np.arange(10), atol=3)

    sotarl_command("video", run, "-o", "new/-50%: a.GIF", FADING, "env.frame_skip=2")
    with Image.open("new/-50%: a.GIF") as gif:
        gif.seek(4)
        assert (gif.n_frames, gif.info["duration"]) == (5, 100)
        assert gif.convert("L").getpixel((9, 9)) == 160


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "add --trust"),
        (["--trust", "-o", "video.avi"], "ends in .mp4 or .gif"),
        (["--trust", "--predictions", "strip.png"], "needs a world model"),
        (["env.name=Pendulum-v1"], "spaces of Pendulum-v1 differ"),
        (["env.name=tiny_envs:Steady-v0"], "does not render"),
        (["--trust", "-o", "video.mp4/a.mp4"], "Could not write"),
    ],
)
def test_refusals_leave_the_old_video(run, sotarl_command, arguments, message):
    Path("video.mp4").write_text(VIDEO_MARK)
    assert message in sotarl_command("video", run, *arguments, fails=True)
    assert [file.read_text() for file in Path().iterdir()] == [VIDEO_MARK]


@pytest.mark.parametrize("name", ["a.mp4", "a.gif"])
def test_only_a_video_from_sotarl_is_replaced(run, sotarl_command, name):
    for _ in range(2):
        sotarl_command("video", run, "--trust", "-o", name)
    Path(name).write_text("a holiday")
    assert "is not a recording" in sotarl_command("video", run, "--trust", "-o", name, fails=True)
    assert Path(name).read_text() == "a holiday"


def test_videos_change_no_number_and_a_failure_is_said_once(run, tmp_path, capsys, monkeypatch):
    logged = []
    monkeypatch.setattr(MetricsLog, "add_video", lambda _, *arguments: logged.append(arguments))
    train("a2c", tmp_path / "filmed", FADING, "logger.video=true")
    files = sorted((tmp_path / "filmed/videos").iterdir())
    assert logged == [(128, "eval/video", files[0]), (256, "eval/video", files[1])]
    assert len(read(files[1])[0]) == 10

    train("a2c", tmp_path / "broken", FADING, "logger.video=true", "env.kwargs.breaks_at=3")
    assert capsys.readouterr().out.count("the screen broke") == 1
    assert not list((tmp_path / "broken/videos").iterdir())
    for other in ("filmed", "broken"):
        assert untimed_metrics(tmp_path / other) == untimed_metrics(run)
        assert_same_training(tmp_path / other, run)


SMOKE = {"budget": "smoke", "device": "cpu", "compile.compile": False, "logger.video": True}


@pytest.mark.parametrize("given", ["object", "function"])
def test_a_run_with_one_env_builds_no_second_and_says_so_once(given, tmp_path, capsys, monkeypatch):
    built = []
    monkeypatch.setattr(video, "open_camera", lambda *arguments: built.append(arguments))

    def make_env():
        return gymnasium.wrappers.TimeLimit(Fading("rgb_array"), 8)

    keys = {"logger.num_test_envs": 0} if given == "function" else {}
    env = make_env if given == "function" else make_env()
    sotarl.train("a2c", SMOKE | keys, env=env, folder=tmp_path)
    printed = capsys.readouterr().out
    assert printed.count("logger.video records nothing") == 1
    assert ("logger.num_test_envs=0" if given == "function" else "never copied") in printed
    assert not built and not (tmp_path / "videos").exists()


def test_the_evaluation_env_is_filmed_even_if_a_function_makes_it(tmp_path):
    def make_env(render_mode=None):
        return gymnasium.wrappers.TimeLimit(Fading(render_mode), 8)

    sotarl.train("a2c", SMOKE | {"logger.test_env.max_episode_steps": 5}, env=make_env, folder=tmp_path)
    frames, _ = read(max((tmp_path / "videos").iterdir()))
    np.testing.assert_allclose(frames[:, 50, 50, 0], 20 * np.arange(5), atol=3)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_failure_of_ffmpeg_leaves_the_old_video(tmp_path):
    path = tmp_path / "a.mp4"
    path.write_text("old")
    with pytest.raises(sotarl.UserError, match="No space left"), contextlib.ExitStack() as cleanup:
        movie = Movie(path, 10, cleanup)
        movie.partial.symlink_to("/dev/full")
        movie.add(np.zeros((8, 8, 3), np.uint8))
        movie.finish()
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_a_stop_request_leaves_no_file(tmp_path):
    agent, cfg, _ = untrained("a2c", FADING)
    assert video.record(agent, cfg, tmp_path / "a.mp4", iter([False, False, True]).__next__) is None
    assert not list(tmp_path.iterdir())


def test_predictions_are_in_grey_levels_beside_the_newest_real_frame():
    agent, cfg, _ = untrained("dreamer", *FADING_PIXELS, "env.normalize_observation=true")
    agent.normalizer.observe_observations(np.random.default_rng(0).integers(200, size=(9, 6, 24, 24)))
    agent.predict_images = lambda observations, actions: observations.roll(1, 0)
    real, predicted, difference = video.record(agent, cfg, None).comparison[:, :, 5, 5, 0]
    assert real.tolist() == list(range(0, 200, 20))
    assert predicted.tolist() == np.roll(real, 1).tolist()
    assert difference.tolist() == [180] + [20] * 9


@pytest.mark.parametrize("name", ["dreamer", "dreamer_v3"])
def test_dreamer_saves_its_predictions(name, sotarl_command):
    train(name, "run", *FADING_PIXELS, "logger.video=true", "logger.eval_iter=1000")
    episode, movie, strip = sorted(Path("run/videos").iterdir())
    assert len(read(episode)[0]) == len(read(movie)[0]) == 10
    pixels = np.asarray(Image.open(strip))
    assert pixels[predictions.TOP_MARGIN + 9, predictions.LEFT_MARGIN + 9 :: 100, 0].tolist() == list(
        range(0, 200, 20)
    )

    Path("strip.png").write_bytes(strip.read_bytes())
    sotarl_command("video", "run", "--trust", "--predictions", "strip.png")
    assert Image.open("strip.png").size == Image.open(strip).size and not Path("video.mp4").exists()


@pytest.mark.parametrize(
    ("overrides", "fps"),
    [
        (["env.name=CartPole-v1"], 50),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                (["env.name=Pendulum-v1", *PIXELS], 30),
                (["env.name=HalfCheetah-v5"], 20),
                (["env.name=HalfCheetah-v5", *PIXELS], 20),
                (CONTROL, 50),
                ([*CONTROL, *PIXELS], 50),
                (["env.name=LunarLander-v3"], 50),
                (["env.name=ALE/Breakout-v5"], 15),
            ]
        ),
    ],
)
def test_each_family_renders_and_plays_as_in_evaluation(overrides, fps, tmp_path):
    torch.manual_seed(0)
    agent, cfg, envs = untrained("ppo", *overrides, "env.max_episode_steps=8", "logger.num_test_episodes=1")
    before = evaluate(agent, envs, EvaluationPlan.of(cfg))
    assert (
        video.record(agent, cfg, tmp_path / "a.mp4").scores
        == before
        == evaluate(agent, envs, EvaluationPlan.of(cfg))
    )
    envs.close()
    frames, rate = read(tmp_path / "a.mp4")
    assert rate == fps and len(frames) == before["eval/episode_length"] and min(frames.shape[1:3]) >= 256
    assert frames[-1].std() > 5
    assert (frames[0] != frames[-1]).any()
