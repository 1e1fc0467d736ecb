"""Builds all of a run's CPU kernels in one call of the C++ compiler.

Inductor calls it once for each kernel, and nearly all of each call goes on the same headers.
"""

import contextlib
import ctypes
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch

from sotarl.common.compile.private.draws import GENERATOR
from sotarl.common.compile.private.inductor import cache_folder
from sotarl.common.compile.private.products import TEMPLATES

# What a kernel has only because it was meant to have a file to itself.
OWN_FILE = re.compile(r'#include .*|extern "C"')
# Precompiling the headers takes as long as a build, and then halves each later one.
BUILDS_BEFORE_PRECOMPILING = 4
# No warnings and no line tables.
FLAGS = ("-w", "-g0")
HEADERS = """
// Parsing the intrinsics that an AVX2 CPU lacks would take a seventh of a build.
#if defined(CPU_CAPABILITY_AVX2) && !defined(__AVX512F__) && defined(__GNUC__) && !defined(__clang__)
#define _X86INTRIN_H_INCLUDED
#define _IMMINTRIN_H_INCLUDED
#include <smmintrin.h>
#include <avxintrin.h>
#include <avx2intrin.h>
#include <fmaintrin.h>
#include <f16cintrin.h>
#endif
#include <Python.h>
#include <c10/util/Unroll.h>
#include <torch/csrc/inductor/cpp_prefix.h>
"""
BINDINGS = """
static void* (*address)(PyObject*);

template <typename... Types, size_t... Index>
static void spread(void (*kernel)(Types...), PyObject* const* tensors, std::index_sequence<Index...>) {
    kernel(static_cast<Types>(address(tensors[Index]))...);
}

template <auto Kernel, size_t Count>
static PyObject* call(PyObject*, PyObject* const* tensors, Py_ssize_t) {
    try {
        spread(Kernel, tensors, std::make_index_sequence<Count>());
    } catch (const std::exception& error) {
        return PyErr_Format(PyExc_RuntimeError, "%%s", error.what());
    }
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {%s};

extern "C" PyObject* bind_kernel(void* (*tensor_address)(PyObject*), int index) {
    address = tensor_address;
    return PyCFunction_New(&methods[index], nullptr);
}
"""


@dataclass(eq=False)
class _Unbuilt:
    batch: "KernelBatch"
    source: str
    arguments: int
    built: Any = None

    def __call__(self, *tensors: torch.Tensor) -> None:
        self.batch.build()
        self.built(*tensors)


class KernelBatch:
    """The kernels of the graphs compiled under `gathering`. They are built on `build`, or first use."""

    def __init__(self, options: dict[str, Any]) -> None:
        self.options = options
        self.waiting: list[tuple[dict[str, Any], str, _Unbuilt]] = []
        # The globals of the module that Inductor loaded last.
        self.latest_scope: dict[str, Any] | None = None

    @contextlib.contextmanager
    def gathering(self) -> Iterator[None]:
        from torch._inductor.async_compile import AsyncCompile
        from torch._inductor.codecache import PyCodeCache

        build_alone = AsyncCompile.cpp_pybinding
        wait = AsyncCompile.wait

        def defer(compiler: Any, types: list[str], source: str) -> Any:
            if not all(kind.endswith("*") for kind in types) or source.count("#include") > 1:
                return build_alone(compiler, types, source)
            return _Unbuilt(self, source, len(types))

        def note_names(compiler: Any, scope: dict[str, Any]) -> None:
            for name, value in scope.items():
                if isinstance(value, _Unbuilt):
                    self.waiting.append((scope, name, value))
            self.latest_scope = scope
            wait(compiler, scope)

        self.latest_scope = None
        PyCodeCache.cache_clear()  # Or a graph seen before is not loaded again, and so not noticed.
        try:
            with mock.patch.multiple(AsyncCompile, cpp_pybinding=defer, wait=note_names):
                yield
        finally:
            PyCodeCache.cache_clear()  # Or plain Inductor could later be given a module that we changed.

    def add(self, scope: dict[str, Any], source: str, arguments: int) -> str:
        """Puts one more kernel in `scope`, and returns its name there."""
        name = f"added_kernel_{len(scope)}"
        scope[name] = _Unbuilt(self, source, arguments)
        self.waiting.append((scope, name, scope[name]))
        return name

    def build(self) -> None:
        if not self.waiting:
            return
        from torch._inductor import codecache, config

        # Graphs may share a kernel, which is then built once.
        argument_counts = {kernel.source: kernel.arguments for _, _, kernel in self.waiting}
        sources = list(argument_counts)
        shared = {"products::": TEMPLATES, "draws::": GENERATOR}
        bodies = [code for name, code in shared.items() if any(name in source for source in sources)]
        methods = []
        for index, source in enumerate(sources):
            count = argument_counts[source]
            bodies.append(f"namespace k{index} {{{OWN_FILE.sub('', source)}}}\n")
            methods.append(
                f'{{"kernel", (PyCFunction)(void*)call<k{index}::kernel, {count}>, METH_FASTCALL}}'
            )
        prefix = mock.patch.object(codecache.CppCodeCache, "_get_uncompiled_header", _header_to_precompile)
        code = HEADERS + "".join(bodies) + BINDINGS % ",\n".join(methods)
        with config.patch(self.options), prefix:
            library = codecache.CppCodeCache.load(code, extra_flags=FLAGS)
        bind = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_int)(("bind_kernel", library))
        address = torch._C._dynamo.guards._torchinductor_pyobject_tensor_data_ptr  # type: ignore[attr-defined]
        for scope, name, kernel in self.waiting:
            kernel.built = bind(address, sources.index(kernel.source))
            scope[name] = kernel.built
        self.waiting = []


def _header_to_precompile(device: str) -> str | None:
    from torch._dynamo.utils import counters

    # Finding the precompiled form takes a moment, and openssl. A run with no new graph needs none.
    may_gain = counters["inductor"]["fxgraph_cache_miss"] and shutil.which("openssl")
    builds = cache_folder().glob("*/*.main.so")  # The other libraries are probes of the CPU.
    repays = may_gain and len(list(builds)) >= BUILDS_BEFORE_PRECOMPILING
    return "torch/csrc/inductor/cpp_prefix.h" if repays else None
