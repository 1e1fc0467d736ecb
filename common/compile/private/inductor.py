"""The plain path: Inductor as torch ships it, through its own entry point for a traced graph."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
import torch._inductor
from torch import Tensor
from torch.fx import GraphModule

from sotarl.common.config import CompileConfig

CompiledGraph = Callable[..., Sequence[Tensor]]

COMMON_OPTIONS = {
    # Draw from torch's own generator, so that eager and compiled runs see the same noise.
    "fallback_random": True,
    # The inputs are the same tensors on every call.
    "size_asserts": False,
    "alignment_asserts": False,
    # Inductor may write in place over a part of a `cat`, and then lend both that part and the whole to
    # other tensors, which overwrite each other with no error. FlashSAC's update shows it.
    "inplace_buffers": False,
    # With more, Inductor starts threads and worker processes that outlive the run.
    "compile_threads": 1,
    # `standalone_compile` turns this on. It runs each kernel on zeros, where a sampler's indices are out of
    # range, and it allocates a second replay buffer for that.
    "triton.autotune_at_compile_time": False,
}
CPU_OPTIONS = {
    # It would fold the bias back into the matrix product: see rewrites.py.
    "pattern_matcher": False,
    # Trust the CPU's flags. Probing them takes several seconds in every process.
    "cpp.vec_isa_ok": True,
    "cpp.enable_floating_point_contract_flag": "fast",
}
GPU_OPTIONS = {
    # Otherwise Inductor chooses among ways to sum by timing them, and a resume may round differently.
    "deterministic": True,
    # Timing a kernel runs it on a copy of each tensor that it writes, and that may be the replay buffer.
    "triton.autotune_pointwise": False,
}


def inductor_options(cfg: CompileConfig, device: torch.device) -> dict[str, Any]:
    options: dict[str, Any] = dict(COMMON_OPTIONS)
    if device.type == "cpu":
        options |= CPU_OPTIONS
    elif cfg.compile_mode != "max-autotune":  # Timing kernels is what this mode is for.
        options |= GPU_OPTIONS
    options |= torch._inductor.list_mode_options(cfg.compile_mode or "default")
    if cfg.cudagraphs:
        options["triton.cudagraphs"] = False  # CUDA graphs do not nest.
    return options


class PlainInductor:
    def __init__(self, cfg: CompileConfig, device: torch.device) -> None:
        self.options = inductor_options(cfg, device)

    def compile(self, graph: GraphModule, inputs: list[Tensor]) -> CompiledGraph:
        with torch.no_grad():
            return torch._inductor.standalone_compile(
                graph,
                list(inputs),
                dynamic_shapes="from_example_inputs",
                options={"config_patches": self.options},
            )

    def bind(self, compiled: CompiledGraph, inputs: list[Tensor]) -> Callable[[], Tensor]:
        """The graph that was compiled last, as a function of no arguments that gives its first output."""
        return lambda: compiled(*inputs)[0]

    def for_a_loop(self, compiled: CompiledGraph, inputs: list[Tensor]) -> Callable[[], CompiledGraph]:
        """Makes a function of the last graph for each time step. Its next call may overwrite its results."""
        return lambda: compiled

    def build(self) -> None:
        """Builds whatever `compile` left for later."""


def cache_folder() -> Path:
    from torch._inductor.runtime.cache_dir_utils import cache_dir

    return Path(cache_dir())


def forget_entries(error: Exception) -> None:
    """Inductor remembers each entry that it loaded, or failed to load, for the rest of the process."""
    from torch._inductor import codecache

    codecache.PyCodeCache.cache_clear()
    codecache.CppCodeCache.cache_clear()
    codecache.CppPythonBindingsCodeCache.cache_clear()
    # Only the C++ compiler can tell that one of these is damaged. They are outside TORCHINDUCTOR_CACHE_DIR.
    if re.search(r"precompiled header|\bPCH\b", str(error)):
        codecache._precompile_header.cache_clear()
        for path in Path(codecache._HEADER_DIR).glob("c*.h.[gp]ch"):
            path.unlink(missing_ok=True)
