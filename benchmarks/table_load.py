"""The CPU time and peak memory of loading a million rows of 25 columns, each in a process of its own."""

import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.method import print_header, print_row

ROWS = 1_000_000
EPISODES = 1_000


def write_tables(folder: Path) -> None:
    """Text ids, interleaved episodes and floats with every digit: the slowest usual form."""
    import pyarrow as pa
    from pyarrow import csv, parquet

    random = np.random.default_rng(0)
    names = [*(f"obs_{index}" for index in range(17)), *(f"action_{index}" for index in range(4)), "reward"]
    table = pa.table(
        {name: random.normal(size=ROWS) for name in names}
        | {
            "terminated": np.zeros(ROWS, bool),
            "truncated": np.arange(ROWS) >= ROWS - EPISODES,
            "episode": [f"machine {row % EPISODES}" for row in range(ROWS)],
        }
    )
    csv.write_csv(table, folder / "logs.csv")
    parquet.write_table(table, folder / "logs.parquet")


def load(file: Path) -> tuple[float, float, float]:
    """The seconds, and the process's peak MB before and after. Importing pandas counts."""
    from sotarl.common.datasets.load import load_dataset

    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
    start = time.process_time()
    dataset = load_dataset(str(file), None, False)
    seconds = time.process_time() - start
    assert len(dataset) == ROWS and len(dataset.starts) == EPISODES
    return seconds, before, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000


def main() -> None:
    processes = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1)
    with tempfile.TemporaryDirectory() as folder, processes:
        processes.submit(write_tables, Path(folder)).result()
        results = {file: processes.submit(load, file).result() for file in sorted(Path(folder).iterdir())}
        print_header(["File"], ["File, MB", "Seconds", "Added peak, MB", "Process's peak, MB"])
        for file, (seconds, before, peak) in results.items():
            size = file.stat().st_size / 1e6
            print_row(file.name, f"{size:.0f}", f"{seconds:.1f}", f"{peak - before:.0f}", f"{peak:.0f}")


if __name__ == "__main__":
    main()
