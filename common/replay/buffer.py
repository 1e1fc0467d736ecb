"""The replay buffer's public face."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, NoReturn

import torch
from tensordict import TensorDictBase
from torch import Tensor

from sotarl.common.errors import UserError
from sotarl.common.replay import files
from sotarl.common.replay.arrays import Array, cast, matching, to_tensor
from sotarl.common.replay.items import Items
from sotarl.common.replay.layout import Batch, Key, Layout, Rows, flatten, nest
from sotarl.common.replay.options import Options, check_count
from sotarl.common.replay.ring import Ring
from sotarl.common.replay.rng import RandomStream
from sotarl.common.replay.samplers import EpochSampler, Sampler, UniformSampler, WeightedSampler
from sotarl.common.replay.transitions import Transitions


class ReplayBuffer:
    """The last `size` transitions, as TensorDicts. docs/replay-buffer.md describes each option.

    Everything that changes lives in tensors that are updated in place, so `extend`, `sample` and
    `update_priority` compile to one graph each and never recompile as the buffer fills and wraps.
    """

    def __init__(
        self,
        size: int,
        batch_size: int | None = None,
        *,
        device: torch.device | str = "cpu",
        seed: int | None = None,
        num_envs: int = 1,
        storage: Literal["tensor", "list"] = "tensor",
        scratch_dir: Path | str | None = None,
        replacement: bool = True,
        prioritized: bool = False,
        alpha: float = 0.6,
        beta: float = 0.4,
        eps: float = 1e-6,
        slice_length: int | None = None,
        n_step: int = 1,
        gamma: float = 0.99,
        frame_stack: int = 1,
        frame_key: Key = "observation",
        share_frames: bool = False,
    ) -> None:
        folder = None if scratch_dir is None else Path(scratch_dir).expanduser()
        self._options = Options(
            size=size,
            batch_size=batch_size,
            num_envs=num_envs,
            storage=storage,
            scratch_dir=folder,
            replacement=replacement,
            prioritized=prioritized,
            alpha=alpha,
            beta=beta,
            eps=eps,
            slice_length=slice_length,
            n_step=n_step,
            gamma=gamma,
            frame_stack=frame_stack,
            frame_key=frame_key,
            share_frames=share_frames or frame_stack != 1,
        )
        self._device = torch.empty(0, device=device).device
        home = self._device if folder is None else torch.device("cpu")
        self.beta = torch.tensor(float(beta), device=home)
        self._ring = Ring(size, num_envs, home)
        self._random = RandomStream(seed, home)
        self._sampler: Sampler
        if prioritized or slice_length:
            self._sampler = WeightedSampler(self._ring, self._random, alpha, eps)
        elif replacement:
            self._sampler = UniformSampler(self._ring, self._random, may_drop_rows=self._options.share_frames)
        else:
            self._sampler = EpochSampler(self._ring, self._random)
        self._contents: Transitions | Items | None = Items(self._ring) if storage == "list" else None
        self._empty = True  # known without reading a tensor, so compiled code can refuse too

    def __len__(self) -> int:
        return int(self._ring.length())

    def allocate(self, example: Batch) -> None:
        """Reserve room for transitions like `example`'s, or refuse if there is none. Stores nothing."""
        if not isinstance(self._contents, Items):
            self._transitions(Layout.of(example))

    def extend(self, batch: Batch | Sequence[TensorDictBase]) -> None:
        """Copy in a TensorDict of [steps] or [envs, steps], or a flat dict of [envs, steps, ...] arrays."""
        contents = self._contents
        if isinstance(contents, Items):
            count = contents.add(batch)
            if count:
                self._sampler.added(min(count, self._ring.size))
        elif contents is not None:
            count = contents.add(*flatten(batch))
        elif torch.compiler.is_compiling():
            raise UserError(
                "A compiled extend cannot allocate the replay buffer. Call allocate(example) first."
            )
        else:
            contents = Transitions(Layout.of(batch), self._options, self._ring, self._sampler)
            count = contents.add(*flatten(batch))
            self._contents = contents
        if count:
            self._empty = False

    def sample(self, batch_size: int | None = None) -> TensorDictBase:
        """A new TensorDict of shape [batch_size], or [batch_size, slice_length]."""
        slots, extras = self._draw(self._count(batch_size))
        contents = self._contents
        assert contents is not None
        if isinstance(contents, Items):
            return contents.read(slots, extras)
        rows = contents.read(slots)
        rows.update(extras)
        if self._device != self._ring.device:
            rows = {key: leaf.to(self._device) for key, leaf in rows.items()}
        return nest(rows, tuple(slots.shape), self._device, contents.layout.group_shapes)

    def __iter__(self) -> Iterator[TensorDictBase]:
        """Batches without end; with `replacement=False`, every row once, the last batch being short."""
        count = self._count(None)
        if isinstance(self._sampler, EpochSampler):
            self._sampler.reshuffle()
            for left in range(len(self), 0, -count):
                yield self.sample(min(count, left))
        else:
            while True:
                yield self.sample()

    def update_priority(self, index: Tensor, priority: Tensor) -> None:
        """Set the priorities, usually absolute TD errors, of the rows that a batch's "index" names."""
        if not self._options.prioritized or not isinstance(self._sampler, WeightedSampler):
            raise UserError("This replay buffer has no priorities. Create it with prioritized=True.")
        index = torch.as_tensor(index, device=self._ring.device)
        priority = torch.as_tensor(priority, device=self._ring.device).detach()
        if index.numel() != priority.numel() or index.dtype != torch.int64:
            raise UserError(
                f"update_priority got {index.numel()} indices of {index.dtype} and {priority.numel()} "
                "priorities. Pass the batch's int64 'index' and one priority for each."
            )
        if self._options.slice_length and index.ndim == 2:
            index, priority = index[:, 0], priority.reshape(index.shape).abs().amax(1)
        if priority.dtype == torch.bfloat16:
            priority = priority.float()  # NumPy has no such dtype
        if index.numel():
            self._sampler.update(index.flatten(), priority.flatten())

    def end_episodes(self) -> None:
        """Mark each env's newest row as truncated. Call it when envs restart without having been done."""
        if isinstance(self._contents, Transitions):
            self._contents.end_episodes()

    def save(self, folder: Path | str) -> None:
        """Write the filled rows, cursor, priorities, beta and random state."""
        contents = self._contents
        header = {
            "options": self._options.fixed_by_contents(),
            "filled": min(int(self._ring.written()), self._ring.size),
            "frame_count": contents.frame_count() if isinstance(contents, Transitions) else 0,
            "layout": contents.layout.to_json() if isinstance(contents, Transitions) else None,
            "items": contents.to_json() if isinstance(contents, Items) else None,
        }
        files.write(Path(folder), header, self._state(header))

    def load(self, folder: Path | str) -> None:
        """Restore a save in place, so compiled code stays valid. A refused save changes nothing."""
        header = files.read_verified_header(Path(folder))
        for name, value in self._options.fixed_by_contents().items():
            if header["options"][name] != value:
                raise UserError(
                    f"The replay buffer in {folder} was saved with {name}={header['options'][name]}, but "
                    f"this one has {name}={value}. Use the saved value, or start with an empty buffer."
                )
        if isinstance(self._contents, Items):
            self._contents.reserve(header["items"])
        elif header["layout"] is not None:
            self._transitions(Layout.from_json(header["layout"]))
        self._clear()
        files.read_into(Path(folder), self._state(header))
        self._empty = len(self) == 0

    def close(self) -> None:
        """Empty the buffer and release its memory and scratch files."""
        self._clear()
        self._contents = Items(self._ring) if isinstance(self._contents, Items) else None

    def __reduce__(self) -> NoReturn:
        # A copy's NumPy views would no longer share memory with its tensors.
        raise TypeError("A ReplayBuffer cannot be pickled or copied. Use save and load.")

    def _draw(self, count: int) -> tuple[Array, Rows]:
        """The slots of a batch, and the keys that a prioritised batch adds."""
        sampler = self._sampler
        steps = self._options.slice_length
        if not isinstance(sampler, WeightedSampler):
            return sampler.draw(count), {}
        if steps:
            sampler.require_slices(steps)
        slots, odds = sampler.draw_weighted(count)
        extras: Rows = {}
        if self._options.prioritized:
            weights = cast(odds, "float32") ** -matching(self.beta, odds)
            extras = {"index": to_tensor(slots), "priority_weight": to_tensor(weights)}
        if steps:
            slots = self._ring.following(slots, steps)
            extras = {key: extra[:, None].repeat(1, steps) for key, extra in extras.items()}
        return slots, extras

    def _transitions(self, layout: Layout) -> None:
        if isinstance(self._contents, Transitions):
            self._contents.layout.check_same(layout)
        else:
            self._contents = Transitions(layout, self._options, self._ring, self._sampler)

    def _count(self, batch_size: int | None) -> int:
        # A graph may be traced ahead of the first extend. torch.compile, though, runs what it traces.
        traced_ahead = torch.compiler.is_compiling() and not torch.compiler.is_dynamo_compiling()
        # The meta device holds no values, so a sample there only has to have the right shapes.
        if self._empty and not traced_ahead and self._device.type != "meta":
            raise UserError("The replay buffer is empty. Extend it before sampling.")
        if batch_size is not None:
            check_count("batch_size", batch_size)
            return batch_size
        if self._options.batch_size is None:
            raise UserError("The replay buffer has no batch_size. Pass one to ReplayBuffer or to sample.")
        return self._options.batch_size

    def _clear(self) -> None:
        self._empty = True
        for counter in self._ring.state():
            counter.zero_()
        if isinstance(self._sampler, WeightedSampler):
            self._sampler.tree.clear()

    def _state(self, header: dict[str, Any]) -> list[Tensor]:
        state = [self.beta, self._random.lanes.tensor, *self._ring.state()]
        state += self._sampler.state(header["filled"])
        if isinstance(self._contents, Items):
            state += self._contents.state()
        elif self._contents is not None and header["layout"] is not None:
            state += self._contents.state(header["filled"], header["frame_count"])
        return state
