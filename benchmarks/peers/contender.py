"""Another process, on one thread, that runs only during its turns."""

import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, Self

from benchmarks.peers.stopwatch import WAITING

ROOT = Path(__file__).resolve().parents[2]
# RLtools brings its own MKL, which cannot share a process with torch's.
OWN_PYTHON = {"rltools": ROOT / ".venv-rltools/bin/python"}
ONE_THREAD = {
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "JAX_PLATFORMS": "cpu",
    "CUDA_VISIBLE_DEVICES": "",
}


def environment(cache: Path | None = None, checkout: Path = ROOT) -> dict[str, str]:
    """With `cache`, all compiled code goes there. sotarl is imported from `checkout`."""
    # Inductor keeps its precompiled headers in TMPDIR.
    caches = {"TORCHINDUCTOR_CACHE_DIR": str(cache / "inductor"), "TMPDIR": str(cache)} if cache else {}
    return os.environ | ONE_THREAD | {"PYTHONPATH": f"{checkout / 'src'}{os.pathsep}{ROOT}"} | caches


class Contender:
    """It has started up by the time it is built."""

    def __init__(self, command: list[str], folder: Path, cold: bool = False, checkout: Path = ROOT) -> None:
        folder.mkdir()
        self.folder = folder
        with (folder / "errors.txt").open("w") as errors:
            self.process: Any = subprocess.Popen(
                command,
                cwd=folder,
                env=environment(folder if cold else None, checkout),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
            )
        self._wait()

    @classmethod
    def training(
        cls, case: str, library: str, parent: Path, cold: bool = False, checkout: Path = ROOT
    ) -> Self:
        python = OWN_PYTHON.get(library, Path(sys.executable))
        if not python.exists():
            sys.exit(f"{python} is missing. `make bench-peers` builds it.")
        command = [str(python), "-m", "benchmarks.peers.measure", case, library, str(time.time())]
        return cls(command, parent / library, cold, checkout)

    def take_turn(self) -> float:
        """The seconds that it took."""
        start = time.perf_counter()
        print(file=self.process.stdin, flush=True)
        self._wait()
        return time.perf_counter() - start

    def _wait(self) -> None:
        is_waiting = any(WAITING in line for line in self.process.stdout)
        if not is_waiting and self.process.wait() != 0:
            sys.exit(f"{self.folder.name} failed:\n{(self.folder / 'errors.txt').read_text()}")
