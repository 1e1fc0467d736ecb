"""Times `sotarl train bc` on a LeRobot folder of 96x96 AV1 video, from the command until training starts.

python benchmarks/lerobot_load.py [--frames 10000 100000] [--version 3] [KEY=VALUE ...]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import av
import numpy as np
import pandas as pd
import psutil

SIDE = 96
FPS = 10
EPISODE_FRAMES = 125
CAMERA = "observation.image"
# For each version: the episodes in a file, and where the files are.
LAYOUTS = {
    2: (1, "data/chunk-000/episode_{episode_index:06d}", "videos/chunk-000/{video_key}/{episode_index:06d}"),
    3: (8, "data/chunk-000/file-{file_index:03d}", "videos/{video_key}/chunk-000/file-{file_index:03d}"),
}


def write_video(path: Path, frames: int) -> None:
    """A square that moves over a texture, with LeRobot's settings for the encoder."""
    texture = np.random.default_rng(0).integers(256, size=(SIDE // 4, SIDE // 4, 3), dtype=np.uint8)
    with av.open(str(path), "w") as video:
        stream = video.add_stream("libsvtav1", FPS, {"g": "2", "crf": "30", "preset": "12"})
        stream.width = stream.height = SIDE
        for index in range(frames):
            image = texture.repeat(4, 0).repeat(4, 1)
            image[index % 80 :, 3 * index % 80 :][:16, :16] = 255
            video.mux(stream.encode(av.VideoFrame.from_ndarray(image, "rgb24")))
        video.mux(stream.encode())


def write_folder(root: Path, frames: int, version: int, video: Path) -> None:
    """Every file has a copy of `video`, which takes as long to decode as a new one."""
    in_a_file, data_path, video_path = LAYOUTS[version]
    episodes = []
    for file in range(frames // EPISODE_FRAMES // in_a_file):
        numbers = file * in_a_file + np.arange(in_a_file)
        names = {"episode_index": file, "file_index": file, "video_key": CAMERA}
        table, copy = (root / each.format(**names) for each in (f"{data_path}.parquet", f"{video_path}.mp4"))
        for path in (table, copy):
            path.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(video.read_bytes())
        values = np.random.default_rng(file).random((2, in_a_file * EPISODE_FRAMES, 2), np.float32)
        rows = {"observation.state": list(values[0]), "action": list(values[1])}
        times = np.tile(np.arange(EPISODE_FRAMES, dtype=np.float32) / FPS, in_a_file)
        pd.DataFrame(rows).assign(timestamp=times, episode_index=numbers.repeat(EPISODE_FRAMES)).to_parquet(
            table
        )
        for place, number in enumerate(numbers):
            episode = {"episode_index": number, "length": EPISODE_FRAMES, "data/file_index": file}
            start = place * EPISODE_FRAMES / FPS
            episodes.append(
                episode | {f"videos/{CAMERA}/file_index": file, f"videos/{CAMERA}/from_timestamp": start}
            )

    (root / "meta/episodes/chunk-000").mkdir(parents=True)
    if version == 2:
        pd.DataFrame(episodes).to_json(root / "meta/episodes.jsonl", orient="records", lines=True)
    else:
        pd.DataFrame(episodes).to_parquet(root / "meta/episodes/chunk-000/file-000.parquet")
    features = {name: {"dtype": "float32", "shape": [2]} for name in ("observation.state", "action")}
    info = {
        "codebase_version": "v2.1" if version == 2 else "v3.0",
        "fps": FPS,
        "total_episodes": len(episodes),
        "chunks_size": 1000,
        "data_path": f"{data_path}.parquet",
        "video_path": f"{video_path}.mp4",
        "features": features | {CAMERA: {"dtype": "video", "shape": [SIDE, SIDE, 3]}},
    }
    (root / "meta/info.json").write_text(json.dumps(info))


def start_training(dataset: Path, run: Path, overrides: list[str]) -> str:
    """The seconds, CPU seconds and memory that it has taken when it announces its folder, and starts."""
    command = [Path(sys.executable).with_name("sotarl"), "train", "bc", f"replay_buffer.dataset={dataset}"]
    command += ["optim.gradient_steps=1", "optim.batch_size=32", f"hydra.run.dir={run}", *overrides]
    variables = os.environ | {"SOTARL_DATASET_CACHE": str(dataset.parent / "cache"), "PYTHONUNBUFFERED": "1"}
    start = time.perf_counter()
    output = figures = ""
    with psutil.Popen(command, env=variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        for line in process.stdout:
            output += line.decode()
            if b"Run folder" in line:
                memory = process.memory_info()
                own_megabytes = (memory.rss - getattr(memory, "shared", 0)) / 1e6
                cpu = sum(process.cpu_times()[:4])
                figures = f"{time.perf_counter() - start:.1f} | {cpu:.1f} | {own_megabytes:,.0f}"
    if process.returncode or not figures:
        raise SystemExit(output)
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--version", type=int, choices=LAYOUTS, default=3)
    arguments, overrides = parser.parse_known_args()
    os.environ["SVT_LOG"] = "1"
    print("| Frames | Run | Seconds | CPU seconds | Memory, MB |\n|--:|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        video = Path(scratch, "video.mp4")
        write_video(video, LAYOUTS[arguments.version][0] * EPISODE_FRAMES)
        for frames in arguments.frames:
            dataset = Path(scratch, f"dataset-{frames}")
            write_folder(dataset, frames, arguments.version, video)
            for name in ("first", "second"):
                figures = start_training(dataset, Path(scratch, f"{name}-{frames}"), overrides)
                print(f"| {frames:,} | {name} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
