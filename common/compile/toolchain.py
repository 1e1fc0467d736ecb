"""Checks, in a few milliseconds, that this machine has what Inductor needs."""

import importlib.util
import os
import platform
import shutil
import subprocess
import sysconfig
from pathlib import Path

import torch

SECONDS_FOR_AN_EMPTY_PROGRAM = 20


def missing_for_compiling(device: torch.device) -> str | None:
    """What stops this machine from compiling, with the fix. None if nothing does."""
    default_compiler = "clang++" if platform.system() == "Darwin" else "g++"
    compiler = os.environ.get("CXX", default_compiler)
    if shutil.which(compiler) is None:
        return f"no C++ compiler was found (install {default_compiler}, or set CXX)"
    standard = "c++20" if torch.__version__ >= "2.12" else "c++17"
    try:
        empty_program = [compiler, f"-std={standard}", "-fsyntax-only", "-x", "c++", os.devnull]
        subprocess.run(empty_program, capture_output=True, check=True, timeout=SECONDS_FOR_AN_EMPTY_PROGRAM)
    except (OSError, subprocess.SubprocessError):
        return (
            f"{compiler} cannot compile {standard.upper()} (install a newer {default_compiler}, or set CXX)"
        )
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        return "Python's C headers were not found (install python3-dev)"
    if device.type == "cuda" and importlib.util.find_spec("triton") is None:
        return "triton was not found (pip install triton)"
    return None
