"""Fits a run to this machine: the device, whether to compile, and the process's CPU settings."""

import ctypes
import importlib.util
import os
import platform
import shutil
import sysconfig
from pathlib import Path

import torch
from tqdm import tqdm

from sotarl.common.config import CompileConfig, Config, OffPolicyConfig
from sotarl.common.errors import UserError

# Compiling a small network takes some 20 s, or 5 s once cached, and saves some 2 ms an update.
UPDATES_TO_REPAY_COMPILING = 7_500
GLIBC_TRIM_THRESHOLD = -1
GLIBC_MMAP_MAX = -4


def choose_device(name: str | None) -> torch.device:
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if name is None:
        return torch.device(gpus[0] if gpus else "cpu")
    if name not in ["cpu", *gpus] and not (name == "cuda" and gpus):
        raise UserError(f"device={name} is not available. Choose from: {', '.join(['cpu', *gpus])}.")
    return torch.device("cuda:0" if name == "cuda" else name)


def tune_process(threads: int, device: torch.device) -> None:
    torch.set_num_threads(threads)
    # The moments of a dead unit decay into denormal numbers, which many CPUs handle very slowly.
    torch.set_flush_denormal(True)
    if device.type == "cuda":
        torch.cuda.set_device(device)
        torch.backends.cudnn.deterministic = True  # Exact resume needs repeatable convolutions.
    if platform.libc_ver()[0] == "glibc":
        # Keep freed activations in the heap, or every update faults their pages in again.
        libc = ctypes.CDLL(None)
        libc.mallopt(GLIBC_MMAP_MAX, 0)
        libc.mallopt(GLIBC_TRIM_THRESHOLD, 1 << 30)


def missing_for_compiling(device: torch.device) -> str | None:
    default_compiler = "clang++" if platform.system() == "Darwin" else "g++"
    if shutil.which(os.environ.get("CXX", default_compiler)) is None:
        return f"no C++ compiler was found (install {default_compiler}, or set CXX)"
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        return "Python's C headers were not found (install python3-dev)"
    if device.type == "cuda" and importlib.util.find_spec("triton") is None:
        return "triton was not found (pip install triton)"
    return None


def resolve_auto(cfg: Config, earlier_choice: bool | None) -> Config:
    """`cfg` with the device and every `auto` decided. Says in one line what it chose."""
    device = choose_device(cfg.device)
    updates = cfg.planned_updates
    compiled, reason = _choose_compiling(cfg, device, updates, earlier_choice)
    cudagraphs = _choose_cuda_graphs(cfg, device)
    path = ("compiled" if compiled else "eager") + (" with CUDA graphs" if cudagraphs else "")
    tqdm.write(f"Running {path} on {device}: {reason}.")
    if not updates:
        tqdm.write("This run will not learn: collector.total_frames is within collector.init_random_frames.")
    if cfg.precision == "bf16" and device.type == "cpu" and not torch.ops.mkldnn._is_mkldnn_bf16_supported():
        tqdm.write(
            "This CPU has no bf16 instructions, so precision=bf16 will be many times slower than fp32."
        )
    choice = CompileConfig(compile=compiled, compile_mode=cfg.compile.compile_mode, cudagraphs=cudagraphs)
    return cfg.model_copy(update={"device": str(device), "compile": choice})


def _choose_cuda_graphs(cfg: Config, device: torch.device) -> bool:
    obstacle = None if device.type == "cuda" else f"needs a GPU, but the device is {device}"
    if isinstance(cfg, OffPolicyConfig) and cfg.replay_buffer.scratch_dir:
        obstacle = "cannot replay the CPU's sampling from replay_buffer.scratch_dir"
    if cfg.compile.cudagraphs is True and obstacle:
        raise UserError(f"compile.cudagraphs=true {obstacle}. Set it to auto.")
    return cfg.compile.cudagraphs is not False and obstacle is None


def _choose_compiling(
    cfg: Config, device: torch.device, updates: float, earlier_choice: bool | None
) -> tuple[bool, str]:
    if cfg.compile.compile is False:
        return False, "compile.compile=false"
    missing = missing_for_compiling(device)
    if cfg.compile.compile is True:
        if missing:
            raise UserError(f"compile.compile=true, but {missing}. compile.compile=false runs without it.")
        return True, "compile.compile=true"
    if missing:
        return False, missing
    if earlier_choice is not None:
        return earlier_choice, "as before this resume"
    if updates * cfg.update_cost < UPDATES_TO_REPAY_COMPILING:
        return False, f"{updates:,.0f} updates would not repay compiling"
    return True, f"{updates:,.0f} updates repay compiling"
