"""Builds the C++ kernels for images, in Inductor's cache. They need none of torch's slow headers."""

import functools
from typing import Any

from tqdm import tqdm

from sotarl.common.compile.cache import compiling_in
from sotarl.common.compile.private import inductor, tuned, winograd

TO_FLOAT = """
#pragma GCC optimize("tree-loop-vectorize")
struct Images { void* data; long count, planes, height, width; };
extern "C" void to_float(const Images& in, const Images& out, int threads) {
    const long planes = %d, pixels = in.height * in.width;
    #pragma omp parallel for num_threads(threads) if (in.count > 1)
    for (long image = 0; image < in.count; image++) {
        const unsigned char* from = (unsigned char*)in.data + image * planes * pixels;
        float* to = (float*)out.data + image * planes * pixels;
        #pragma omp simd
        for (long pixel = 0; pixel < pixels; pixel++)
            for (long c = 0; c < planes; c++) to[pixel * planes + c] = from[c * pixels + pixel];
    }
}
"""


@functools.cache
def load_kernel(name: str, *sizes: int) -> Any:
    """None if it fails twice: the first failure may come from a damaged entry of the cache."""
    if name != "to_float" and tuned.why_not_tuned():
        return None
    from torch._inductor import codecache, config

    source = TO_FLOAT % sizes if name == "to_float" else winograd.source(*sizes)
    for _ in range(2):
        try:
            with compiling_in(inductor.cache_folder()), config.patch(inductor.CPU_OPTIONS):
                return getattr(codecache.CppCodeCache.load(source), name)
        except Exception as error:
            codecache.CppCodeCache.cache_clear()
            cause = type(error).__name__
    tqdm.write(f"Fell back to torch's kernel for an operation on images: building ours failed ({cause}).")
    return None
