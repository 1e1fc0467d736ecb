"""Writes a dataset here with its own library, and beside it what that library's loader gives.

Each needs its library installed, which the tests do not:

    python write.py lerobot_v2   # lerobot 0.3.3
    python write.py lerobot_v3   # lerobot 0.4.4
    python write.py robomimic    # robomimic 0.3.0
    python write.py imitation    # imitation 0.3.2
    python write.py imitation_v1 # imitation 1.0.1
"""

import argparse
import json
import shutil
import sys
from pathlib import Path
from unittest import mock

import numpy as np

HERE = Path(__file__).parent
LENGTHS = (4, 6, 3)
RANDOM = np.random.default_rng(0)


def picture(number, height, width):
    """No two are alike, and each is smooth enough to survive a video."""
    image = np.full((height, width, 3), (15 * number % 256, 40, 220 - 15 * number % 200), np.uint8)
    image[: height // 2, : width // 4] = (30, 200, 30)
    return image


def floats(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def lerobot(name):
    from lerobot.datasets import lerobot_dataset, video_utils
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    is_v2 = name == "lerobot_v2"
    cameras = {
        "observation.images.top": ("video", 32, 48),
        "observation.images.wrist": ("video", 64, 64),
        "observation.images.still": ("image", 32, 48),
    }
    vectors = {"observation.state": (3,), "observation.effort": (1,), "observation.grid": (2, 2)}
    vectors |= {"action": (2,)} if is_v2 else {"action.arm": (2,), "action.gripper": (1,)}
    vectors |= {"next.reward": (1,)}
    features = {key: {"dtype": "float32", "shape": shape, "names": None} for key, shape in vectors.items()}
    features["next.done"] = {"dtype": "bool", "shape": (1,), "names": None}
    for key, (dtype, height, width) in cameras.items():
        features[key] = {
            "dtype": dtype,
            "shape": (height, width, 3),
            "names": ["height", "width", "channels"],
        }

    def encode(images, video, fps, **options):
        """The wrist's camera is H.264, and the other keeps the default, AV1."""
        options |= {"vcodec": "h264"} if "wrist" in str(video) else {}
        video_utils.encode_video_frames(images, video, fps, **options)

    root = HERE / name
    shutil.rmtree(root, ignore_errors=True)
    dataset = LeRobotDataset.create("test/tiny", 30, features=features, root=root)
    if is_v2:
        dataset.meta.info["chunks_size"] = 2
    number = 0
    for episode, length in enumerate(LENGTHS):
        if episode == 2 and not is_v2:  # So that the last episode starts new files.
            dataset.meta.info |= {"data_files_size_in_mb": 1e-6, "video_files_size_in_mb": 1e-6}
        for step in range(length):
            frame = {key: floats(*shape) for key, shape in vectors.items()}
            frame |= {key: picture(number, *size) for key, (_, *size) in cameras.items()}
            frame["next.done"] = np.array([episode != 1 and step == length - 1])
            dataset.add_frame(*((frame, "push") if is_v2 else (frame | {"task": "push"},)))
            number += 1
        with mock.patch.object(lerobot_dataset, "encode_video_frames", encode):
            dataset.save_episode(**({} if is_v2 else {"parallel_encoding": False}))
    if not is_v2:
        dataset.finalize()
    shutil.rmtree(root / "images", ignore_errors=True)

    loaded = LeRobotDataset("test/tiny", root=root, video_backend="pyav")
    rows = [loaded[index] for index in range(len(loaded))]
    arrays = {key: np.stack([row[key] for row in rows]) for key in (*features, "episode_index")}
    return arrays | {
        key: (arrays[key] * 255).round().astype(np.uint8).transpose(0, 2, 3, 1) for key in cameras
    }


def robomimic(name):
    """Its own script writes the file from simulator states. The simulator here is a counter."""
    import h5py
    from robomimic.scripts import dataset_states_to_obs as script
    from robomimic.utils import file_utils, obs_utils
    from robomimic.utils.dataset import SequenceDataset

    class Counter:
        def reset_to(self, state):
            self.count = int(state["states"][0])
            return {
                "object": np.array([self.count, -self.count / 2]),
                "robot0_eef_pos": np.sin([self.count, 2.0 * self.count, 3.0 * self.count]),
                "agentview_image": picture(self.count, 8, 8),
            }

        def step(self, action):
            return self.reset_to({"states": [self.count + 1]}), 0.0, False, {}

        def get_reward(self):
            return self.count / 10

        def is_success(self):
            return {"task": self.count % 10 >= 2}

        def reset(self):
            pass

        def serialize(self):
            return {"env_name": "Counter", "type": 2, "env_kwargs": {}}

    states, path = HERE / "states.hdf5", HERE / f"{name}.hdf5"
    with h5py.File(states, "w") as file:
        for demo, length in {0: 3, 2: 1, 10: 4}.items():
            file[f"data/demo_{demo}/states"] = 10.0 * demo + np.arange(length)[:, None]
            file[f"data/demo_{demo}/actions"] = floats(length, 2)
        file["data"].attrs["env_args"] = json.dumps(Counter().serialize())
    options = dict.fromkeys(["n", "shaped", "copy_rewards", "copy_dones", "exclude_next_obs", "compress"])
    options |= {"camera_names": [], "camera_height": 8, "camera_width": 8, "done_mode": 0}
    with (
        mock.patch.object(script.EnvUtils, "create_env_for_data_processing", return_value=Counter()),
        mock.patch.object(script, "EnvBase", Counter),
    ):
        script.dataset_states_to_obs(argparse.Namespace(dataset=states, output_name=path.name, **options))
    states.unlink()
    for mask, demos in {"train": [10, 0], "valid": [2], "better": [2, 10], "better_valid": [10]}.items():
        file_utils.create_hdf5_filter_key(path, [f"demo_{demo}" for demo in demos], mask)

    groups = {"low_dim": ["object", "robot0_eef_pos"], "rgb": ["agentview_image"]}
    obs_utils.initialize_obs_utils_with_obs_specs({"obs": groups})
    keys = [*groups["low_dim"], *groups["rgb"]]
    loaded = SequenceDataset(str(path), keys, ["actions", "rewards", "dones"], load_next_obs=True)
    rows = [loaded[index] for index in range(len(loaded))]
    arrays = {key: np.concatenate([row[key] for row in rows]) for key in ("actions", "rewards", "dones")}
    for group in ("obs", "next_obs"):
        arrays |= {f"{group}.{key}": np.concatenate([row[group][key] for row in rows]) for key in keys}
    return arrays


def imitation(name):
    from imitation.data import types

    episodes = [
        types.TrajectoryWithRew(
            obs=floats(length + 1, 3),
            acts=floats(length, 1),
            rews=floats(length),
            infos=np.array([{"step": step} for step in range(length)]),
            terminal=length != 3,
        )
        for length in LENGTHS
    ]
    if name == "imitation":
        types.save(HERE / f"{name}.npz", episodes)
        loaded = types.load(HERE / f"{name}.npz")
    else:
        from imitation.data import serialize

        serialize.save(HERE / name, episodes)
        loaded = serialize.load(HERE / name)
    return {
        "obs": np.concatenate([each.obs[:-1] for each in loaded]),
        "next_obs": np.concatenate([each.obs[1:] for each in loaded]),
        "acts": np.concatenate([each.acts for each in loaded]),
        "rews": np.concatenate([each.rews for each in loaded]),
    }


if __name__ == "__main__":
    name = sys.argv[1]
    write = {"lerobot": lerobot, "robomimic": robomimic, "imitation": imitation}[name.split("_")[0]]
    np.savez_compressed(HERE / f"{name}_loaded.npz", **write(name))
