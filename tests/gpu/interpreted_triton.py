"""Compiling for the pretend GPU. Inductor writes its code for an H100, and Triton builds each kernel for one.

The kernels then run in Triton's interpreter, with the block sizes that Inductor chose. Products, convolutions
and random draws are torch's own kernels, as on a GPU, and run on the CPU.
"""

import contextlib
import copy
import ctypes
import dataclasses
import functools
import os
import subprocess
import sys
import tempfile
import types
from pathlib import Path
from unittest import mock

import numpy as np
import scipy.special
import torch
import triton
import triton.language as tl
from pretend_gpu import CUDA, is_on_gpu
from torch._inductor import async_compile, codecache, compile_fx, scheduler
from torch._inductor.codegen.wrapper import PythonWrapperCodegen
from torch._inductor.fx_passes import joint_graph
from torch._inductor.graph import GraphLowering
from torch._inductor.runtime import triton_helpers
from torch._inductor.runtime.hints import DeviceProperties
from torch._inductor.runtime.triton_heuristics import GridExpr
from torch._prims_common import suggest_memory_format
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.runtime import interpreter

TARGET = GPUTarget("cuda", 90, 32)
H100 = {
    "multi_processor_count": 132,
    "major": 9,
    "regs_per_multiprocessor": 65_536,
    "max_threads_per_multi_processor": 2048,
    "max_threads_per_block": 1024,
    "warp_size": 32,
}
# These need a real GPU: a cached graph would load kernels, and folding computes on the device.
OPTIONS = {"fx_graph_cache": False, "autotune_local_cache": False, "joint_graph_constant_folding": False}
# The interpreter has no libdevice. NumPy has the rest of its functions, under the same names.
LIBDEVICE = {"rsqrt": lambda x: 1 / np.sqrt(x), "nearbyint": np.rint, "erf": scipy.special.erf}
LIBDEVICE |= {"pow": np.power, "isinf": np.isinf, "finitef": np.isfinite, "isfinited": np.isfinite}
# Even a fake tensor needs a guard for its device, and torch's CPU build has none for CUDA.
DEVICE_GUARD = """
#include <c10/core/impl/DeviceGuardImplInterface.h>
using namespace c10;
static const impl::NoOpDeviceGuardImpl<kCUDA> no_guard;
static const impl::DeviceGuardImplInterface* other = &no_guard;
extern "C" void swap_guard() { other = impl::device_guard_impl_registry[size_t(kCUDA)].exchange(other); }
"""


class Kernel:
    def __init__(self, name, source):
        self.tuner = getattr(codecache.PyCodeCache.load(source), name)
        self.config = self.tuner.configs[0]

    @functools.cached_property
    def binary(self):
        meta = self.tuner.triton_meta
        constants = meta["constants"] | self.config.kwargs
        source = ASTSource(self.tuner.fn, meta["signature"], constants, meta["configs"][0])
        options = {"num_warps": self.config.num_warps, "debug": True, "sanitize_overflow": False}
        return triton.compile(source, target=TARGET, options=options).asm["cubin"]

    def run(self, *arguments, stream):
        function = self.tuner.fn
        named = dict(zip(function.arg_names, arguments, strict=False))
        sizes = {name: value for name, value in named.items() if isinstance(value, int)}
        grid = GridExpr.from_meta(self.tuner.inductor_meta, self.config).eval_slow(sizes)
        with _replaced(function.fn.__globals__, "libdevice", Libdevice()):
            interpreter.GridExecutor(_python_of(function.fn), function.arg_names, grid)(
                *arguments, **self.config.kwargs
            )


@functools.cache
def _python_of(function):
    return interpreter.InterpretedFunction(function).rewrite()


def _interpret(function, *arguments, **named):
    return _python_of(function.fn)(*arguments, **named)


@contextlib.contextmanager
def _interpreting():
    """TRITON_INTERPRET=1 would hold for the whole process, which could then compile nothing."""
    builder = interpreter.interpreter_builder
    options = dataclasses.replace(builder.options, debug=True, sanitize_overflow=False)
    with contextlib.ExitStack() as restore:
        if triton.JITFunction.__call__ is not _interpret:  # A loop's graphs run inside their update's.
            # Triton patches the languages among a kernel's globals. For each launch, that is slow.
            languages = types.SimpleNamespace(__globals__={"tl": tl, "core": tl.core})
            restore.callback(interpreter._patch_lang(languages).restore)
            nothing = types.SimpleNamespace(restore=lambda: None)
            restore.enter_context(mock.patch.object(interpreter, "_patch_lang", lambda function: nothing))
            restore.enter_context(mock.patch.object(triton.JITFunction, "__call__", _interpret))
            restore.enter_context(mock.patch.object(triton_helpers, "libdevice", Libdevice()))
            restore.enter_context(mock.patch.multiple(builder, options=options, create_srem=_remainder))
            restore.enter_context(np.errstate(all="ignore"))
        yield


@contextlib.contextmanager
def _replaced(names, name, value):
    first, names[name] = names[name], value
    try:
        yield
    finally:
        names[name] = first


def _remainder(left, right):
    """NumPy makes `x % 0` zero. A GPU does not, so an index from it is out of range."""
    return interpreter.interpreter_builder.binary_op(
        left, right, lambda x, y: np.where(y == 0, np.iinfo(x.dtype).max, np.fmod(x, y))
    )


class Libdevice:
    def __getattr__(self, name):
        function = LIBDEVICE.get(name) or getattr(np, name)

        def call(*arguments):
            blocks = [x for x in arguments if isinstance(x, tl.tensor)]
            widest = max(blocks, key=lambda x: x.handle.data.size)
            values = function(*(x.handle.data if isinstance(x, tl.tensor) else x for x in arguments))
            dtype = tl.int1 if values.dtype == bool else widest.dtype
            values = values if dtype is tl.int1 else values.astype(widest.handle.data.dtype)
            kind = tl.block_type(dtype, list(values.shape)) if widest.type.is_block() else dtype
            return tl.tensor(interpreter.TensorHandle(values, dtype), kind)

        return call


class TritonCompiler:
    """Stands in for `standalone_compile`, and calls it with the graph and its inputs on the GPU."""

    def __init__(self, gpu):
        self.gpu = gpu
        self.standalone_compile = torch._inductor.standalone_compile
        self.kernels = {}
        # The Python code of each graph, which allocates its tensors and launches its kernels.
        self.sources = []

    def __call__(self, graph, inputs, dynamic_shapes, options):
        options = {"config_patches": options["config_patches"] | OPTIONS}
        with torch.overrides._pop_mode_temporarily(), self._as_on_an_h100() as mode:
            fakes = _fake_inputs(inputs, mode)
            compiled = self.standalone_compile(
                _relabelled(graph), fakes, dynamic_shapes=dynamic_shapes, options=options
            )
        return functools.partial(self.gpu.launch, _interpreting()(lambda *tensors: compiled(*tensors)))

    def kernel(self, name, source, **options):
        if source not in self.kernels:
            self.kernels[source] = Kernel(name, source)
        return self.kernels[source]

    @contextlib.contextmanager
    def _as_on_an_h100(self):
        mode = FakeTensorMode(shape_env=ShapeEnv())
        properties = DeviceProperties(type="cuda", index=0, cc=90, **H100)
        card = types.SimpleNamespace(name="H100", gcnArchName="H100", minor=0, total_memory=2**36, **H100)
        load = GraphLowering.compile_to_module
        tune = PythonWrapperCodegen.generate_and_run_autotune_block

        def load_for_the_cpu(lowering):
            module = load(lowering)
            self.sources.append(Path(module.__file__).read_text())
            module.device = lambda **_: torch.device("cpu")
            module.empty_strided_cuda = _unwritten
            return module

        def tune_on_the_gpu(wrapper):
            with self.gpu, _interpreting():
                tune(wrapper)

        replacements = [
            (sys.modules["torch._inductor.standalone_compile"], "FakeTensorMode", lambda **_: mode),
            (GraphLowering, "compile_to_module", load_for_the_cpu),
            (PythonWrapperCodegen, "generate_and_run_autotune_block", tune_on_the_gpu),
            (async_compile.AsyncCompile, "triton", staticmethod(self.kernel)),
            (DeviceProperties, "create", lambda device: properties),
            (torch.cuda, "get_device_properties", lambda *_: card),
            (torch.cuda, "get_device_capability", lambda *_, **__: (9, 0)),
            (torch.utils._triton, "triton_backend", lambda: make_backend(TARGET)),
            (torch.utils._triton, "triton_hash_with_backend", lambda: "H100"),
            (triton_helpers, "set_driver_to_gpu", lambda: None),
            (torch._C, "_conv_determine_backend_memory_format", _layout_of_cudnn),
            (scheduler, "has_triton", lambda: True),
            (compile_fx, "_check_triton_bf16_support", lambda graph: None),
            # Its patterns, for padding and attention, are made from tensors on a real GPU.
            (joint_graph, "lazy_init", lambda *_: None),
        ]
        with contextlib.ExitStack() as restore:
            _device_guard().swap_guard()
            restore.callback(_device_guard().swap_guard)
            restore.enter_context(torch._functorch.config.patch(enable_autograd_cache=False))
            for replacement in replacements:
                restore.enter_context(mock.patch.object(*replacement))
            yield mode


@functools.cache
def _device_guard():
    root = Path(torch.__file__).parent
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "guard.so")
        flags = ["-std=c++20", "-shared", "-fPIC", f"-I{root}/include", f"-L{root}/lib", "-lc10"]
        command = [os.environ.get("CXX", "g++"), "-x", "c++", "-", *flags, "-o", library]
        subprocess.run(command, input=DEVICE_GUARD, text=True, check=True)
        return ctypes.CDLL(library)


def _layout_of_cudnn(images, weight, backend):
    is_last = torch.channels_last in map(suggest_memory_format, (images, weight))
    return torch.channels_last if is_last else torch.contiguous_format


def _unwritten(shape, strides, dtype):
    """A kernel that reads memory before it is written gets NaN."""
    tensor = torch.empty_strided(shape, strides, dtype=dtype)
    tensor.untyped_storage().fill_(255)
    return tensor


def _relabelled(graph):
    graph = copy.deepcopy(graph)
    for node in graph.graph.nodes:
        if "device" in node.kwargs:
            node.update_kwarg("device", CUDA)
        node.meta.clear()
    graph.recompile()
    return graph


def _fake_inputs(inputs, mode):
    """They share memory as the real ones do. A constant of one number stays on the CPU, as with a GPU."""
    fakes = []
    storages = {}
    for tensor in inputs:
        storage = tensor.untyped_storage()
        device = CUDA if tensor.ndim or is_on_gpu(tensor) else "cpu"
        with mode:
            whole = torch.empty(storage.nbytes() // tensor.itemsize, dtype=tensor.dtype, device=device)
            whole = storages.setdefault((id(storage), tensor.dtype), whole)
            fakes.append(whole.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset()).detach())
    return fakes


@contextlib.contextmanager
def interpreted_triton(gpu):
    compiler = TritonCompiler(gpu)
    with (
        mock.patch.object(torch._inductor, "standalone_compile", compiler),
        mock.patch.object(torch._C, "_cuda_getCurrentRawStream", lambda index: 0, create=True),
        mock.patch.object(torch.cuda, "_DeviceGuard", contextlib.nullcontext),
    ):
        yield compiler
