"""Builds a C++ source that needs none of torch's headers, in Inductor's cache."""

import functools
from typing import Any

from tqdm import tqdm

from sotarl.common.compile.cache import compiling_in
from sotarl.common.compile.private.inductor import CPU_OPTIONS, cache_folder
from sotarl.common.compile.private.tuned import why_not_tuned


@functools.cache
def load_library(source: str) -> Any:
    """None off the tuned path, or if it fails twice. The first failure may come from a damaged entry."""
    if why_not_tuned():
        return None
    from torch._inductor import codecache, config

    for _ in range(2):
        try:
            with compiling_in(cache_folder()), config.patch(CPU_OPTIONS):
                return codecache.CppCodeCache.load(source)
        except Exception as error:
            codecache.CppCodeCache.cache_clear()
            cause = type(error).__name__
    tqdm.write(f"Fell back to torch's kernel for an operation on images: building ours failed ({cause}).")
    return None
