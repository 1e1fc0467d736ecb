"""The core's peak in float32: multiply-adds on its widest vectors, which never wait for memory."""

import ctypes
import functools
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

SOURCE = """
#ifdef __AVX512F__
#define LANES 16
#else
#define LANES 8
#endif
typedef float Vector __attribute__((vector_size(4 * LANES)));
// Enough sums that none waits for its last result.
#define SUMS 12

extern "C" long count_operations(long steps, float factor, float* result) {
    Vector sums[SUMS];
    for (int i = 0; i < SUMS; i++) sums[i] = Vector{} + factor * i;
    for (long step = 0; step < steps; step++) {
#pragma GCC unroll 12
        for (int i = 0; i < SUMS; i++) sums[i] = sums[i] * factor + factor;
    }
    for (int i = 0; i < SUMS; i++)
        for (int lane = 0; lane < LANES; lane++) *result += sums[i][lane];
    return 2 * LANES * SUMS * steps;
}
"""
STEPS = 20_000_000


@functools.cache
def _kernel() -> Any:
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "peak.so")
        flags = ["-O3", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC", "-x", "c++"]
        subprocess.run(["c++", *flags, "-", "-o", library], input=SOURCE, text=True, check=True)
        kernel = ctypes.CDLL(str(library)).count_operations
    kernel.restype = ctypes.c_long
    return kernel


def peak_operations_per_second() -> float:
    kernel = _kernel()
    start = time.process_time()
    operations = kernel(ctypes.c_long(STEPS), ctypes.c_float(0.5), ctypes.byref(ctypes.c_float()))
    return operations / (time.process_time() - start)


if __name__ == "__main__":
    print(f"{max(peak_operations_per_second() for _ in range(10)) / 1e9:.0f} GFLOP/s")
