"""Decodes the frames that a video shows at given times."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from sotarl.common.errors import UserError, require_extra

# How far a frame may be from its time, as a share of the time between two frames.
TOLERANCE = 0.25
# In seconds. A shorter gap is decoded, and not skipped.
LONG_GAP = 10


def frames_at(path: Path, times: np.ndarray, fps: float) -> Iterator[np.ndarray]:
    """An RGB frame for each time, in seconds."""
    require_extra("av", "video", "reading its videos")
    import av

    # One for all frames, as it is slow to set up.
    converter = av.video.reformatter.VideoReformatter()
    try:
        # With the format named, a playlist cannot make FFmpeg open other files or addresses.
        with av.open(str(path), format="mp4") as video:
            stream = video.streams.video[0]
            stream.thread_type = "AUTO"
            tolerance = TOLERANCE / max(fps, stream.average_rate or 0)
            rising = np.sort(times)
            if len(twice := rising[1:][np.diff(rising) < 2 * tolerance]):
                raise UserError(
                    f"{path} has one frame for two rows, at {twice[0]:.3f} s. Leave out the episode that is "
                    "longer than its video, or whose timestamps repeat, with replay_buffer.columns.subset."
                )
            now = -np.inf
            for time in times.tolist():
                if not now < time <= now + LONG_GAP:
                    video.seek(int(max(time - 1, 0) * av.time_base))
                    frames, now = video.decode(stream), -np.inf
                while now < time - tolerance and (frame := next(frames, None)):
                    now = frame.time
                if not frame or frame.is_corrupt or abs(now - time) > tolerance:
                    raise UserError(f"{path} has no whole frame at {time:.3f} s. Copy or download it again.")
                yield converter.reformat(frame, format="rgb24").to_ndarray()
    except (av.FFmpegError, IndexError) as error:
        raise UserError(f"{path} cannot be decoded ({error}). Copy or download it again.") from None
