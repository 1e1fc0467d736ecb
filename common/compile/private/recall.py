"""Finds the module that Inductor wrote for a graph in an earlier run.

Inductor's own cache does this too, but only after importing all of its compiler, which takes a second.
"""

import contextlib
import hashlib
import os
import re
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule

from sotarl.common.compile.private.inductor import cache_folder

FOLDER = "sotarl-modules"
SLOW_IMPORTS = re.compile(r"^from torch\._inductor\.(select_algorithm|codegen)\b.*$", re.MULTILINE)
# What a module may use that only those imports provide, or a constant that Inductor would fill in.
NEEDS_SLOW_IMPORTS = re.compile(
    r"extern_kernels\.(?!b?mm\()|\balign\(|torch\.ops\.(?!aten\.|sotarl\.)[\w.]+\(|\n\w+ = None  #"
)


def note_for(graph: GraphModule, inputs: list[Tensor], options: dict[str, Any]) -> Path:
    """The file that names this graph's module. Its own name covers all that the module depends on."""
    storages = [tensor.untyped_storage().data_ptr() for tensor in inputs]
    layouts = [
        (tensor.dtype, tensor.shape, tensor.stride(), tensor.storage_offset(), storages.index(storage))
        for tensor, storage in zip(inputs, storages, strict=True)
    ]
    settings = (
        torch.__version__,
        torch.version.git_version,
        torch.backends.cpu.get_cpu_capability(),
        torch.get_num_threads(),
        torch.get_default_dtype(),
        torch.are_deterministic_algorithms_enabled(),
        sorted(item for item in os.environ.items() if item[0].startswith(("TORCHINDUCTOR_", "ATEN_"))),
        os.cpu_count(),
    )
    key = repr((graph.code, layouts, options, settings))
    return cache_folder() / FOLDER / hashlib.sha256(key.encode()).hexdigest()


def remember(note: Path, scope: dict[str, Any]) -> None:
    with contextlib.suppress(OSError):  # A cache may be read-only.
        note.parent.mkdir(exist_ok=True)
        note.write_text(Path(scope["__file__"]).stem)


def recall(note: Path) -> dict[str, Any] | None:
    """Runs the module, and gives its globals. None if it or the note is missing or damaged."""
    from torch._inductor.codecache import code_hash

    try:
        name = note.read_text(errors="replace")
        path = cache_folder() / name[1:3] / f"{name}.py"
        source = path.read_bytes()
    except (OSError, ValueError):
        return None
    if code_hash(source.strip()) != name or NEEDS_SLOW_IMPORTS.search(source.decode()):
        return None
    products = SimpleNamespace(mm=torch.mm, bmm=torch.bmm)
    scope = {"__name__": name, "__file__": str(path), "extern_kernels": products}
    exec(SLOW_IMPORTS.sub("", source.decode()), scope)
    return scope
