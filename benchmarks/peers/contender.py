"""Another process, on one thread, that runs only during its turns."""

import contextlib
import itertools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks.method import pin, pinned
from benchmarks.peers.stopwatch import WAITING

ROOT = Path(__file__).resolve().parents[2]
OWN_PYTHON = {library: ROOT / f".venv-{library}/bin/python" for library in ("rltools", "rejax")}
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


def python_of(library: str) -> str:
    python = OWN_PYTHON.get(library, Path(sys.executable))
    if not python.exists():
        sys.exit(f"{python} is missing. `make bench-peers` builds it.")
    return str(python)


def training_command(case: str, library: str) -> list[str]:
    return [python_of(library), "-m", "benchmarks.peers.measure", case, library, str(time.time())]


@contextlib.contextmanager
def side_by_side(
    commands: dict[str, list[str]],
    checkouts: dict[str, Path] | None = None,
    on_two_cores: str | None = None,
    meanwhile: Callable[[], Any] = lambda: None,
) -> Iterator[tuple[dict[str, Callable[[], float]], Any]]:
    """Starts them all at once, as that is not timed, and moves them to one core. Gives each one's turn."""
    cores = sorted(os.sched_getaffinity(0))

    def start(name: str, core: int) -> Contender:
        # JAX sizes its thread pool by the cores that it sees as it starts.
        on_one_core = [] if name == on_two_cores else ["taskset", "-c", str(core)]
        checkout = (checkouts or {}).get(name, ROOT)
        return Contender([*on_one_core, *commands[name]], Path(folder, name), checkout=checkout)

    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as cleanup:
        with ThreadPoolExecutor() as pool:
            other_work = pool.submit(meanwhile)
            contenders = dict(zip(commands, pool.map(start, commands, itertools.cycle(cores)), strict=True))
        for name, contender in contenders.items():
            cleanup.enter_context(contender.process)
            pin(contender.process.pid, cores[-2:] if name == on_two_cores else cores[-1:])
        with pinned():
            yield {name: each.take_turn for name, each in contenders.items()}, other_work.result()
