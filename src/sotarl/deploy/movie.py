"""Writes frames to an MP4 or a GIF as they come, through ffmpeg.

This starts ffmpeg itself, because `imageio_ffmpeg.write_frames` never looks at ffmpeg's exit status and
does not keep its messages. With a full disk, a broken movie would then replace a good one, with no error.
"""

import contextlib
import math
import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import imageio_ffmpeg  # type: ignore[import-untyped]
import numpy as np

from sotarl.common.errors import UserError
from sotarl.common.storage.files import writing

SUFFIXES = (".mp4", ".gif")
# A comment in each file, by which `sotarl video` knows what it may replace.
VIDEO_MARK = "Recorded by sotarl"
SMALLEST_SIDE = 256
FASTEST_GIF = 50  # Browsers slow a faster one down to 10 frames a second.


class Movie:
    """Takes uint8 [height, width, 3] frames. `path` changes only in `finish`."""

    def __init__(self, path: Path, fps: float, cleanup: contextlib.ExitStack) -> None:
        self.path = path
        self.fps = fps
        self.cleanup = cleanup
        self.frame_count = 0
        self.partial = path.absolute().with_name(f".{path.name}.partial")

    def add(self, frame: Any) -> None:
        if not isinstance(frame, np.ndarray) or frame.dtype != np.uint8 or frame.shape[2:] != (3,):
            raise UserError("A video needs the env's render() to return uint8 [height, width, 3].")
        if not self.frame_count:
            self.shape = frame.shape
            self.encoder = self._start(*frame.shape[:2])
        if frame.shape != self.shape:
            raise UserError(f"The env's frames changed from {self.shape} to {frame.shape}. Keep one size.")
        self.frame_count += 1
        try:
            self.encoder.stdin.write(frame.tobytes())
        except BrokenPipeError:
            self.finish()  # It raises the reason why ffmpeg stopped.

    def finish(self) -> None:
        self.encoder.communicate()
        if self.encoder.returncode:
            self.messages.seek(0)
            # The first message is the cause. The others follow from it.
            reason = self.messages.readline().decode(errors="replace").strip()
            raise UserError(f"Could not write {self.path}. Check the disk and the folder. (ffmpeg: {reason})")
        with writing(self.path):
            if self.path.suffix.lower() == ".gif":
                _comment_gif(self.partial)
            self.partial.replace(self.path)

    def _start(self, height: int, width: int) -> Any:
        zoom = math.ceil(SMALLEST_SIDE / max(height, width))
        enlarge = f"scale=iw*{zoom}:ih*{zoom}:flags=neighbor"
        if self.path.suffix.lower() == ".gif":
            # One palette for the whole file would make ffmpeg hold every frame.
            palettes = "split[a][b];[a]palettegen=stats_mode=single[p];[b][p]paletteuse=new=1:dither=none"
            output = ["-vf", f"fps={min(self.fps, FASTEST_GIF)},{enlarge},{palettes}", "-f", "gif"]
        else:
            pad_to_even = "pad=ceil(iw/2)*2:ceil(ih/2)*2"
            output = ["-vf", f"{enlarge},{pad_to_even}", "-metadata", f"comment={VIDEO_MARK}"]
            output += ["-pix_fmt", "yuv420p", "-preset", "veryfast", "-f", "mp4"]
        source = f"-f rawvideo -pix_fmt rgb24 -s {width}x{height} -r {self.fps} -i -".split()
        command = [imageio_ffmpeg.get_ffmpeg_exe(), "-y", "-v", "error", *source, *output, "-threads", "1"]
        self.messages = self.cleanup.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        # In its own session, ffmpeg does not get Ctrl-C. We stop it ourselves, and delete the partial file.
        encoder = subprocess.Popen(
            [*command, self.partial], stdin=subprocess.PIPE, stderr=self.messages, start_new_session=True
        )
        self.cleanup.callback(self._discard, encoder)
        return encoder

    def _discard(self, encoder: subprocess.Popen) -> None:
        if encoder.returncode is None:
            encoder.kill()
            encoder.communicate()
        self.partial.unlink(missing_ok=True)


def _comment_gif(path: Path) -> None:
    """ffmpeg writes no metadata into a GIF. This puts a comment block before the byte that ends the file."""
    with path.open("r+b") as file:
        file.seek(-1, os.SEEK_END)
        file.write(b"\x21\xfe%c%b\x00\x3b" % (len(VIDEO_MARK), VIDEO_MARK.encode()))
