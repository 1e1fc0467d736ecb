"""A GPU in the CPU's memory, on which a whole run with `device=cuda` gets real values.

Its tensors are CPU tensors that tell Python they are on `cuda:0`. It refuses what a GPU would: an operation
on two devices, `.numpy()`, and waiting during a capture. It has a random generator of its own. Its CUDA
graphs replay operations on fixed addresses, with no Python, and they fail as those of torch 2.11 do.

It sees only the calls that Python makes. tests/machines/ checks the operations below those, on `meta`.
"""

import contextlib
import functools
import itertools
import re
from unittest import mock

import torch
from torch import Tensor
from torch._subclasses import FakeTensor
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack
from torch.utils._python_dispatch import TorchDispatchMode

from sotarl.common.compile.private.tracing import outside_the_trace

CUDA = torch.device("cuda:0")
PLACE = {"device": CUDA, "is_cuda": True, "is_cpu": False}
DRAWS = re.compile(
    r"(rand(n|int|perm)?(_like)?|random|normal|uniform|bernoulli|multinomial|exponential)_?$"
    r"|dropout|gumbel_softmax|scaled_dot_product_attention"
)
IN_PLACE = re.compile(r".*[^_]_$|__i(add|sub|mul|truediv)__")
READS = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__", "__format__", "__repr__"}
READS |= {"equal", "allclose", "nonzero", "unique", "masked_select", "bincount"}
FROM_DATA = {"tensor", "as_tensor", "asarray", "new_tensor"}
IGNORED = {"device", "_parse_to", "_has_compatible_shallow_copy_type", "__set__", "untyped_storage"}
TAKE_ONLY_A_SHAPE = {"view_as", "expand_as", "reshape_as"}


class DeviceFault(RuntimeError):
    pass


def is_on_gpu(tensor):
    """A trace's tensors all are, as it may make no others."""
    with torch._C.DisableTorchFunction():
        return isinstance(tensor, FakeTensor) or hasattr(tensor.untyped_storage(), "on_gpu")


def put_on_gpu(result):
    with torch._C.DisableTorchFunction():
        for tensor in tensors_in(result):
            tensor.untyped_storage().on_gpu = True
    return result


def tensors_in(value):
    if isinstance(value, Tensor):
        return [value]
    return [x for part in value for x in tensors_in(part)] if isinstance(value, list | tuple) else []


def is_tracing():
    return torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is not None


class PretendGPU(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.generator = torch.Generator()
        self.stream = Stream()
        self.sync_debug_mode = 0
        self.capturing = None
        # What a capture sets, and only one that succeeds puts back.
        self.generator_is_captured = False
        self.pools_in_capture = set()
        self.replays = 0

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        name = func.__name__.removesuffix(".default")
        if name == "__get__":
            fact = PLACE.get(getattr(func.__self__, "__name__", None))
            return fact if fact is not None and is_on_gpu(args[0]) else func(*args)
        if name in IGNORED:
            return func(*args, **kwargs)
        if name in ("to", "cpu", "cuda", "type_as"):
            return self._move(name, *args, **kwargs)
        tensors = tensors_in([args[:1] if name in TAKE_ONLY_A_SHAPE else args, list(kwargs.values())])
        on_host = [x for x in tensors if not is_on_gpu(x)]
        reads_gpu = len(on_host) < len(tensors)
        device = kwargs.get("device") or (None if tensors else torch.utils._device.CURRENT_DEVICE)
        to_gpu = reads_gpu if device is None else torch.device(device).type == "cuda"
        if not (reads_gpu or to_gpu):
            result = func(*args, **kwargs)
            if is_tracing() and tensors_in(result):
                raise DeviceFault(f"A step calls {name} on the CPU.")
            return result
        if to_gpu and device is not None:
            kwargs["device"] = "cpu"
        if name in FROM_DATA and not (to_gpu and reads_gpu and isinstance(args[-1], Tensor)):
            self.wait(name)
            with outside_the_trace():
                result = func(*args, **kwargs).clone()
            return put_on_gpu(result) if to_gpu else result
        if name in ("numpy", "__array__"):
            if not kwargs.get("force"):
                raise DeviceFault("A tensor on the GPU cannot become an array.")
            self.wait(name)
            return args[0].detach().numpy().copy()
        if name in ("copy_", "_foreach_copy_", "__setitem__", "__getitem__"):
            self._check_copy(name, args, on_host)
            result = func(*args, **kwargs)
            return put_on_gpu(result) if name == "__getitem__" else result
        # Arithmetic can read a single number from the CPU.
        takes_no_number = name in ("stack", "cat") or (IN_PLACE.match(name) and not is_on_gpu(tensors[0]))
        if any(x.ndim or takes_no_number for x in on_host):
            raise DeviceFault(f"{name} got tensors on the GPU and on the CPU.")
        if kwargs.get("generator") is not None:
            raise DeviceFault(f"{name} got a generator of the CPU.")
        if name in READS or _reads_an_argument(name, args, kwargs):
            self.wait(name)
        with self.drawing() if DRAWS.match(name) else contextlib.nullcontext():
            result = func(*args, **kwargs)
        return put_on_gpu(result) if to_gpu else result

    def _move(self, name, tensor, *args, copy=False, **kwargs):
        if name in ("cpu", "cuda"):
            device, dtype = torch.device(name), None
        elif args and isinstance(args[0], Tensor):
            device, dtype = CUDA if is_on_gpu(args[0]) else args[0].device, args[0].dtype
        else:
            device, dtype, *_ = torch._C._nn._parse_to(*args, **kwargs)
        to_gpu = is_on_gpu(tensor) if device is None else device.type == "cuda"
        if crosses := to_gpu != is_on_gpu(tensor):
            if is_tracing():
                raise DeviceFault("A step copies between the CPU and the GPU.")
            self.wait("a copy")
        layout = kwargs.get("memory_format") or torch.preserve_format
        place = None if to_gpu else device
        moved = tensor.to(device=place, dtype=dtype, copy=copy or crosses, memory_format=layout)
        return put_on_gpu(moved) if to_gpu else moved

    def _check_copy(self, name, args, on_host):
        """These may cross between the devices, but then they wait."""
        index = args[1] if name.endswith("item__") else ()
        parts = index if isinstance(index, tuple) else (index,)
        indices = tensors_in(index)
        if indices and any(map(is_on_gpu, indices)) and not is_on_gpu(args[0]):
            raise DeviceFault("A tensor on the CPU got indices on the GPU.")
        value = args[2] if name == "__setitem__" else None
        if indices and isinstance(value, Tensor) and value.ndim and is_on_gpu(value) != is_on_gpu(args[0]):
            raise DeviceFault("Indexed writing got tensors on the GPU and on the CPU.")
        has_mask = any(x.dtype == torch.bool for x in indices)
        # A number fills a slice, or the places of a mask. To any other places it is copied.
        sends_a_number = isinstance(value, int | float) and (bool(indices) or not args[0][index].ndim)
        sends_a_list = any(isinstance(part, list) for part in parts)
        if on_host or sends_a_list or has_mask != sends_a_number or any(not x.ndim for x in indices):
            self.wait(name)

    def wait(self, name):
        """The host waits for the GPU."""
        if self.capturing:
            self.capturing.is_spoiled = True
        if self.capturing or (self.sync_debug_mode and not is_tracing()):
            raise DeviceFault(f"{name} makes the host wait for the GPU.")

    @contextlib.contextmanager
    def drawing(self):
        if self.generator_is_captured and not self.capturing:
            raise DeviceFault("The generator is still in capture mode.")
        if self.generator is torch.default_generator:
            yield
            return
        own, self.generator = self.generator, torch.default_generator
        hosts = self.generator.get_state()
        self.generator.set_state(own.get_state())
        try:
            yield
        finally:
            own.set_state(self.generator.get_state())
            self.generator.set_state(hosts)
            self.generator = own

    def launch(self, graph, *tensors):
        """Calls a function that the GPU runs as a whole, such as a compiled graph."""
        kernels = functools.partial(torch.no_grad()(graph), *tensors)
        if self.capturing:
            self.capturing.save(tensors)
            return self.capturing.add_launch(kernels)
        with torch._C.DisableTorchFunction(), self.drawing():
            return put_on_gpu(kernels())

    def end_allocating_to(self, device, pool):
        if pool not in self.pools_in_capture:
            raise RuntimeError("The allocator is not recording to this pool.")
        self.pools_in_capture.remove(pool)


def _reads_an_argument(name, args, kwargs):
    """A GPU's kernel needs the value of these tensors on the host."""
    if name.startswith(("masked_fill", "index_fill")) or name == "normal":
        return isinstance(args[-1], Tensor)
    return name == "repeat_interleave" and len(tensors_in(args)) > 1 and "output_size" not in kwargs


class Stream:
    device = CUDA

    def __init__(self, device=None):
        pass

    def wait_stream(self, other):
        pass


class OnStream:
    def __init__(self, gpu, stream):
        self.gpu = gpu
        self.stream = stream

    def __enter__(self):
        self.first, self.gpu.stream = self.gpu.stream, self.stream

    def __exit__(self, *error):
        self.gpu.stream = self.first


class CUDAGraph(TorchDispatchMode):
    """A capture computes, to get its results' shapes, and is then undone."""

    def __init__(self, gpu):
        super().__init__()
        self.gpu = gpu
        self.is_spoiled = False
        self.launches = []
        self.saved = {}

    def capture_begin(self, pool=None, **options):
        self.pool = pool or object()
        self.gpu.pools_in_capture.add(self.pool)
        self.gpu.generator_is_captured = True
        self.gpu.capturing = self
        self.noise = self.gpu.generator.get_state()
        self.__enter__()

    def capture_end(self):
        self.__exit__(None, None, None)
        self.gpu.capturing = None
        self.gpu.generator.set_state(self.noise)
        for storage, content in self.saved.values():
            storage.copy_(content)
        if self.is_spoiled:
            raise RuntimeError("CUDA error: operation failed due to a previous error during capture")
        self.gpu.pools_in_capture.remove(self.pool)
        self.gpu.generator_is_captured = False

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        with torch._C.DisableTorchFunction():
            self.save(tensors_in([args, list((kwargs or {}).values())]))
            # As they are now: an operation in place may give a tensor another shape.
            fixed = torch.utils._pytree.tree_map_only(Tensor, Tensor.detach, (args, kwargs or {}))
            result = func(*args, **(kwargs or {}))
            if not func.is_view and torch.Tag.inplace_view not in func.tags:
                self._note(lambda: func(*fixed[0], **fixed[1]), result)
            return result

    def add_launch(self, kernels):
        with torch._C.DisableTorchFunction(), outside_the_trace(), self.gpu.drawing():
            result = put_on_gpu(kernels())
            self._note(kernels, result)
            return result

    def save(self, tensors):
        with torch._C.DisableTorchFunction(), outside_the_trace():
            for storage in (x.untyped_storage() for x in tensors):
                if id(storage) not in self.saved:
                    self.saved[id(storage)] = storage, storage.clone()

    def _note(self, kernels, result):
        self.launches.append((kernels, [x.detach() for x in tensors_in(result)]))

    def replay(self):
        self.gpu.replays += 1
        with torch._C.DisableTorchFunction(), torch.no_grad(), self.gpu.drawing():
            for kernels, results in self.launches:
                for result, value in zip(results, tensors_in(kernels()), strict=True):
                    if result.data_ptr() != value.data_ptr():
                        result.copy_(value)


@contextlib.contextmanager
def pretend_gpu():
    gpu = PretendGPU()
    generator = gpu.generator
    pools = itertools.count(1)
    fake_device = FakeTensor.device.fget
    cuda = {
        "device_count": lambda: 1,
        "current_device": lambda: 0,
        "set_device": lambda device: None,
        "synchronize": lambda device=None: gpu.wait("synchronize"),
        "mem_get_info": lambda device=None: (2**36, 2**36),
        "memory_reserved": lambda device=None: 0,
        "memory_allocated": lambda device=None: 0,
        "default_generators": (generator,),
        "manual_seed": generator.manual_seed,
        "manual_seed_all": generator.manual_seed,
        "get_rng_state": lambda device=None: generator.get_state(),
        "set_rng_state": lambda state, device=None: generator.set_state(state),
        "Stream": Stream,
        "stream": lambda stream: OnStream(gpu, stream),
        "current_stream": lambda device=None: gpu.stream,
        "get_sync_debug_mode": lambda: gpu.sync_debug_mode,
        "set_sync_debug_mode": lambda mode: setattr(gpu, "sync_debug_mode", mode),
        "is_current_stream_capturing": lambda: gpu.capturing is not None,
        "CUDAGraph": lambda: CUDAGraph(gpu),
        "graph_pool_handle": lambda: (0, next(pools)),
    }
    allocator = {
        "_host_emptyCache": lambda: None,
        "_cuda_endAllocateToPool": gpu.end_allocating_to,
        "_cuda_releasePool": lambda device, pool: None,
    }
    # Below the calls that Python makes, all is on the CPU.
    device = property(lambda x: CUDA if gpu in _get_current_function_mode_stack() else fake_device(x))
    with (
        mock.patch.multiple(torch.cuda, **cuda),
        mock.patch.multiple(torch._C, create=True, **allocator),
        mock.patch.object(FakeTensor, "device", device),
        gpu,
    ):
        yield gpu
