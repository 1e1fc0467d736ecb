"""Real frames above a world model's open-loop predictions of them, and their difference."""

import contextlib
import functools
import io
import math
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont, PngImagePlugin

from sotarl.common.agent import Agent
from sotarl.common.storage.files import write_atomically
from sotarl.deploy.cameras import newest_frames
from sotarl.deploy.movie import VIDEO_MARK, Movie

STEPS = 30
COLUMNS = 10
ROWS = ("real", "predicted", "difference")
FPS = 10
# In pixels.
SMALLEST_TILE = 96
GAP = 4
LEFT_MARGIN = 96
TOP_MARGIN = 24


@torch.no_grad()
def compare(agent: Agent, observations: np.ndarray, actions: np.ndarray) -> np.ndarray | None:
    """uint8 [ROWS, steps, H, W, 3], or None if the agent predicts no images."""
    spec = agent.spec.observation
    device = agent.device
    normalised = agent.normalizer(torch.from_numpy(observations).to(device))
    predicted = agent.predict_images(normalised, torch.from_numpy(actions).to(device))
    if predicted is None:
        return None
    predicted = agent.normalizer.restore_images(predicted).round().clamp(0, 255)
    real = newest_frames(spec, spec.images(observations))
    imagined = newest_frames(spec, predicted.cpu().numpy())
    return np.stack([real, imagined, np.abs(real - imagined)]).astype(np.uint8)


def save_comparison(path: Path, rows: np.ndarray) -> None:
    if path.suffix.lower() == ".png":
        stream = io.BytesIO()
        texts = PngImagePlugin.PngInfo()
        texts.add_text("Comment", VIDEO_MARK)
        _strip(rows).save(stream, "PNG", pnginfo=texts)
        write_atomically(path, stream.getvalue())
        return
    with contextlib.ExitStack() as cleanup:
        movie = Movie(path, FPS, cleanup)
        for frame in np.concatenate(rows, 1):
            movie.add(frame)
        movie.finish()


def _strip(rows: np.ndarray) -> Image.Image:
    count = rows.shape[1]
    zoom = math.ceil(SMALLEST_TILE / rows.shape[3])
    steps = np.linspace(0, count - 1, min(count, COLUMNS)).round().astype(int)
    tiles = rows[:, steps].repeat(zoom, 2).repeat(zoom, 3)
    height = tiles.shape[2] + GAP
    width = tiles.shape[3] + GAP
    strip = Image.new("RGB", (LEFT_MARGIN + len(steps) * width, TOP_MARGIN + len(ROWS) * height), "white")
    write = functools.partial(ImageDraw.Draw(strip).text, fill="black", font=ImageFont.load_default(16))
    for column, step in enumerate(steps):
        write((LEFT_MARGIN + (column + 0.5) * width, TOP_MARGIN / 2), f"step {step + 1}", anchor="mm")
    for row, name in enumerate(ROWS):
        write((LEFT_MARGIN - 2 * GAP, TOP_MARGIN + (row + 0.5) * height), name, anchor="rm")
        for column, tile in enumerate(tiles[row]):
            strip.paste(Image.fromarray(tile), (LEFT_MARGIN + column * width, TOP_MARGIN + row * height))
    return strip
