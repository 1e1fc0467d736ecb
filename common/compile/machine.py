"""Fits a run to this machine: the device, whether to compile, and the process's settings."""

import contextlib
import ctypes
import platform
import subprocess
import sys
import warnings
from collections.abc import Iterator

import torch
from tqdm import tqdm

from sotarl.common.compile.toolchain import missing_for_compiling
from sotarl.common.config import CompileConfig, Config
from sotarl.common.errors import UserError

# Compiling a small network takes some 20 s, or 5 s once cached, and saves some 2 ms an update.
UPDATES_TO_REPAY_COMPILING = 7_500
# Compiling a step of tensor envs saves some 0.4 ms.
ENV_STEPS_FOR_AN_UPDATE = 5
GLIBC_TRIM_THRESHOLD = -1
GLIBC_MMAP_MAX = -4


def choose_device(name: str | None) -> torch.device:
    """The device that the `device` key names. For null: the first GPU if it works, or else the CPU."""
    return _device_and_gpu_problem(name)[0]


def _device_and_gpu_problem(name: str | None) -> tuple[torch.device, str | None]:
    cpu = torch.device("cpu")
    if name == "cpu":
        return cpu, None
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if name is None and not gpus:
        return cpu, None
    gpu = "cuda:0" if name in (None, "cuda") else name
    if gpu not in gpus:
        raise UserError(f"device={name} is not available. Choose from: {', '.join(['cpu', *gpus])}.")
    problem = _gpu_problem(gpu)
    if problem is None:
        return torch.device(gpu), None
    if name is not None:
        raise UserError(f"device={name} cannot be used: {problem}. Mend that, or set device=cpu.")
    return cpu, problem


def _gpu_problem(gpu: str) -> str | None:
    """torch counts a GPU even if its driver, or the GPU itself, is too old for this build of torch."""
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.ones(1, device=gpu).add(1).item()
    except Exception as error:
        return str(error).partition("\n")[0].rstrip(".")
    return None


def usable_gpu_count() -> int:
    """How many GPUs a job could use. Another process tries one, as CUDA does not survive a fork."""
    count = torch.cuda.device_count()
    if count == 0:
        return 0
    trial = "import torch; torch.ones(1, device='cuda').add(1).item()"
    result = subprocess.run([sys.executable, "-P", "-c", trial], capture_output=True)
    return count if result.returncode == 0 else 0


@contextlib.contextmanager
def torch_settings(threads: int, device: torch.device, precision: str = "fp32") -> Iterator[None]:
    """Sets torch up for a run, and puts every setting back afterwards."""
    with contextlib.ExitStack() as restore:
        restore.enter_context(default_torch_modes())
        restore.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(threads)
        # torch has no getter. The setting is the CPU's, so Python's own arithmetic shows it.
        restore.callback(torch.set_flush_denormal, sys.float_info.min / 2 == 0)
        # The moments of a dead unit decay into denormal numbers, which many CPUs handle very slowly.
        torch.set_flush_denormal(True)
        if device.type == "cuda":
            cudnn = torch.backends.cudnn
            restore.callback(torch.cuda.set_device, torch.cuda.current_device())
            torch.cuda.set_device(device)
            restore.callback(setattr, cudnn, "deterministic", cudnn.deterministic)
            cudnn.deterministic = True  # Exact resume needs repeatable convolutions.
            if precision == "tf32":
                restore.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
                torch.set_float32_matmul_precision("high")
        yield


@contextlib.contextmanager
def default_torch_modes() -> Iterator[None]:
    """Gradients and float32, whatever the caller has chosen for its own code."""
    callers_dtype = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        with torch.inference_mode(False), torch.enable_grad():
            yield
    finally:
        torch.set_default_dtype(callers_dtype)


def keep_freed_memory() -> None:
    """Keeps freed activations in the heap, or every update faults their pages in again.

    This cannot be undone, so it is only for a process that is ours.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(GLIBC_MMAP_MAX, 0)
        libc.mallopt(GLIBC_TRIM_THRESHOLD, 1 << 30)


def resolve_auto(
    cfg: Config, earlier_choice: bool | None, eager_because: str | None = None, traced_env_steps: int = 0
) -> Config:
    """`cfg` with the device and every `auto` decided. Says in one line what it chose.

    `eager_because` is a reason why this agent's steps cannot be replayed as graphs.
    """
    device, gpu_problem = _device_and_gpu_problem(cfg.device)
    cudagraphs = _choose_cuda_graphs(cfg, device, eager_because)
    compiled, reason = _choose_compiling(cfg, device, earlier_choice, eager_because, traced_env_steps)
    path = ("compiled" if compiled else "eager") + " with CUDA graphs" * cudagraphs
    gpu_note = f" The GPU cannot be used: {gpu_problem}." if gpu_problem else ""
    tqdm.write(f"Running {path} on {device}: {reason}.{gpu_note}")
    if not cfg.planned_updates:
        tqdm.write("This run will not learn: collector.total_frames is within collector.init_random_frames.")
    if cfg.precision == "bf16" and device.type == "cpu" and not _cpu_has_bf16():
        tqdm.write("This CPU has no bf16 instructions, so precision=bf16 will be slower than fp32.")
    if cfg.precision == "tf32" and device.type == "cpu":
        tqdm.write("precision=tf32 is for a GPU. On a CPU it is the same as fp32.")
    choice = CompileConfig(compile=compiled, compile_mode=cfg.compile.compile_mode, cudagraphs=cudagraphs)
    return cfg.model_copy(update={"device": str(device), "compile": choice})


def _cpu_has_bf16() -> bool:
    return any(present for name, present in torch.cpu.get_capabilities().items() if "bf16" in name)


def _choose_cuda_graphs(cfg: Config, device: torch.device, eager_because: str | None) -> bool:
    if cfg.samples_from_disk:
        obstacle = "cannot replay the CPU's sampling from replay_buffer.scratch_dir"
    elif device.type != "cuda":
        obstacle = f"needs a GPU, but the device is {device}"
    elif cfg.samples_on_host:
        obstacle = "cannot replay the CPU's sampling with replay_buffer.device=cpu"
    elif eager_because:
        obstacle = f"cannot be used, as {eager_because}"
    else:
        return cfg.compile.cudagraphs is not False
    if cfg.compile.cudagraphs is True:
        raise UserError(f"compile.cudagraphs=true {obstacle}. Set it to auto.")
    return False


def _choose_compiling(
    cfg: Config,
    device: torch.device,
    earlier_choice: bool | None,
    eager_because: str | None,
    traced_env_steps: int,
) -> tuple[bool, str]:
    """Whether to compile, and why."""
    if cfg.compile.compile is False:
        return False, "compile.compile=false"
    obstacle = eager_because or missing_for_compiling(device)
    if cfg.compile.compile is True:
        if obstacle:
            raise UserError(f"compile.compile=true, but {obstacle}. compile.compile=false runs without it.")
        return True, "compile.compile=true"
    if obstacle:
        return False, obstacle
    if earlier_choice is not None:
        return earlier_choice, "as before this resume"
    updates = cfg.planned_updates
    work = f"{updates:,.0f} updates"
    if traced_env_steps:
        work += f" and {traced_env_steps:,} steps of the envs"
    if updates * cfg.update_cost + traced_env_steps / ENV_STEPS_FOR_AN_UPDATE < UPDATES_TO_REPAY_COMPILING:
        return False, f"{work} would not repay compiling"
    return True, f"{work} repay compiling"
