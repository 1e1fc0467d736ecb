"""The replay buffer: it joins a storage, a sampler and the ring of slots that they share."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, NoReturn

import torch
from tensordict import TensorDictBase
from torch import Tensor

from sotarl.common.errors import UserError
from sotarl.common.replay import files
from sotarl.common.replay.arrays import Array, cast, in_library_of, to_tensor
from sotarl.common.replay.items import ItemList
from sotarl.common.replay.layout import Batch, Key, Layout, Rows
from sotarl.common.replay.options import BufferOptions, check_count
from sotarl.common.replay.ring import Ring
from sotarl.common.replay.rng import RandomStream
from sotarl.common.replay.samplers import EpochSampler, Sampler, UniformSampler, WeightedSampler
from sotarl.common.replay.transitions import TransitionTable

ROWS_COPIED_AT_ONCE = 4096


class ReplayBuffer:
    """The last `size` transitions, as TensorDicts. docs/building-blocks.md describes each option.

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
        storage_device: torch.device | str | None = None,
        lookahead: int | None = None,
    ) -> None:
        folder = None if scratch_dir is None else Path(scratch_dir).expanduser()
        self._options = BufferOptions(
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
            lookahead=lookahead,
        )
        self._device = torch.empty(0, device=device).device  # With its index, as in "cuda:0".
        if storage_device is None:
            storage_device = self._device if folder is None else "cpu"
        storage_device = torch.empty(0, device=storage_device).device
        if folder is not None and storage_device.type != "cpu":
            raise UserError(f"scratch_dir keeps the rows on disk. Drop storage_device={storage_device}.")
        if storage == "list" and storage_device != self._device:
            raise UserError("storage='list' keeps its items on `device`. Drop storage_device.")
        self.beta = torch.tensor(float(beta), device=storage_device)
        self._ring = Ring(size, num_envs, storage_device)
        self._random = RandomStream(seed, storage_device)
        self._sampler: Sampler
        if prioritized or slice_length:
            self._sampler = WeightedSampler(self._ring, self._random, alpha, eps)
        elif replacement:
            self._sampler = UniformSampler(self._ring, self._random, may_drop_rows=self._options.share_frames)
        else:
            self._sampler = EpochSampler(self._ring, self._random)
        # A table is allocated when the transitions' layout is first seen.
        self._contents: TransitionTable | ItemList | None = None
        # Known without reading a tensor, so that compiled code can refuse to sample too.
        self._empty = True

    def __len__(self) -> int:
        return int(self._ring.length())

    def allocate(self, example: Batch) -> None:
        """Reserve room for transitions like `example`'s, or refuse if there is none. Stores nothing."""
        if self._options.storage == "tensor":  # An item of a list takes its memory when it is added.
            self._allocate(Layout.of(example))

    def extend(self, batch: Batch | Sequence[TensorDictBase]) -> None:
        """Copy in a TensorDict of [steps] or [envs, steps], or a flat dict of [envs, steps, ...] arrays."""
        if self._contents is not None:
            count = self._contents.add(batch)
        else:
            contents = self._contents_for(batch)
            count = contents.add(batch)
            self._contents = contents  # Only now, so that a refused batch does not fix the layout.
        if count:
            self._empty = False

    def sample(self, batch_size: int | None = None) -> TensorDictBase:
        """A new TensorDict of shape [batch_size], or [batch_size, slice_length]."""
        slots, extras = self._draw(self._count(batch_size))
        assert self._contents is not None
        return self._contents.read(slots, extras)

    def sample_ahead(self, batch_size: int | None = None) -> TensorDictBase:
        """[batch_size, lookahead]: rows as `sample` draws them, each followed by its episode's next steps.

        Where the episode or the data ends, the last step is repeated, and "valid" is false.
        """
        length = self._options.lookahead
        if length is None:
            raise UserError("This replay buffer does not look ahead. Create it with lookahead=STEPS.")
        slots, _ = self._draw(self._count(batch_size))
        assert isinstance(self._contents, TransitionTable)
        return self._contents.read_ahead(slots, length)

    def read(self, index: Tensor) -> TensorDictBase:
        """A new TensorDict of the rows in these filled slots. The nth row ever written is in n % size."""
        assert self._contents is not None
        return self._contents.read(index, {})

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
            # A slice has one priority, which is kept in its first slot.
            priority = priority.reshape(index.shape).abs().amax(1)
            index = index[:, 0]
        if priority.dtype == torch.bfloat16:
            priority = priority.float()  # NumPy has no such dtype.
        if index.numel():
            self._sampler.update(index.flatten(), priority.flatten())

    def end_episodes(self) -> None:
        """Mark each env's newest row as truncated. Call it when envs restart without having been done."""
        if isinstance(self._contents, TransitionTable):  # The items of a list are not steps.
            self._contents.end_episodes()

    def save(self, folder: Path | str) -> None:
        """Write the filled rows, cursor, priorities, beta and random state."""
        header = self._header()
        files.write(Path(folder), header, self._state(header))

    def load(self, folder: Path | str) -> None:
        """Restore a save in place, so compiled code stays valid. A refused save changes nothing."""
        saved = files.SavedBuffer(Path(folder))
        if self._empty:
            self._load_or_stay_empty(saved)
        else:
            saved.verify()  # Loading overwrites the rows, so this takes a pass of its own.
            self._load(saved)

    def extend_from(self, folder: Path | str, limit: int) -> int:
        """Add up to `limit` of the newest rows of a save with these options, and return how many.

        They take only free slots. Episodes end on both sides of them, so nothing is read across the joins.
        """
        envs = self._ring.num_envs
        steps = min(self._ring.size - len(self), limit) // envs
        if steps == 0:
            return 0
        options = dataclasses.asdict(self._options)
        with contextlib.closing(ReplayBuffer(**options, seed=0)) as other:
            other.load(folder)
            count = min(steps, len(other) // envs) * envs
            slots = to_tensor(other._ring.newest(count) % other._ring.size).view(-1, envs)
            self.end_episodes()
            for part in slots.split(max(ROWS_COPIED_AT_ONCE // envs, 1)) if count else ():
                assert isinstance(other._contents, TransitionTable)
                self.extend(other._contents.read(part.T, {}, single_steps=True).to(self._ring.device))
        self.end_episodes()
        return count

    def close(self) -> None:
        """Empty the buffer and release its memory and scratch files."""
        self._clear()
        self._contents = None

    def __reduce__(self) -> NoReturn:
        # A copy's NumPy views would no longer share memory with its tensors.
        raise TypeError("A ReplayBuffer cannot be pickled or copied. Use save and load.")

    def _contents_for(self, batch: Any) -> TransitionTable | ItemList:
        if self._options.storage == "list":
            return ItemList(self._ring, self._sampler)
        if torch.compiler.is_compiling():
            raise UserError(
                "A compiled extend cannot allocate the replay buffer. Call allocate(example) first."
            )
        return TransitionTable(Layout.of(batch), self._options, self._ring, self._sampler, self._device)

    def _allocate(self, layout: Layout) -> None:
        if isinstance(self._contents, TransitionTable):
            self._contents.layout.check_same(layout)
        else:
            self._contents = TransitionTable(layout, self._options, self._ring, self._sampler, self._device)

    def _draw(self, count: int) -> tuple[Array, Rows]:
        """The slots of a batch, and the keys that a prioritised batch adds."""
        sampler = self._sampler
        steps = self._options.slice_length
        if not isinstance(sampler, WeightedSampler):
            return sampler.draw(count), {}
        slots, relative_probability = sampler.draw_weighted(count, steps)
        extras: Rows = {}
        if self._options.prioritized:
            weights = cast(relative_probability, "float32") ** -in_library_of(self.beta, relative_probability)
            extras = {"index": to_tensor(slots), "priority_weight": to_tensor(weights)}
        if steps:
            slots = self._ring.following(slots, steps)
            extras = {key: extra[:, None].repeat(1, steps) for key, extra in extras.items()}
        return slots, extras

    def _load(self, saved: files.SavedBuffer) -> None:
        for name, value in self._options.fixed_by_contents().items():
            saved_value = saved.header["options"][name]
            if saved_value != value:
                raise UserError(
                    f"The replay buffer in {saved.folder} was saved with {name}={saved_value}, but "
                    f"this one has {name}={value}. Use the saved value, or start with an empty buffer."
                )
        if self._options.storage == "list":
            self._contents = ItemList(self._ring, self._sampler)
            self._contents.allocate(saved.header["items"] or [])
        elif saved.header["layout"] is not None:
            self._allocate(Layout.from_json(saved.header["layout"]))
        self._clear()
        saved.read_into(self._state(saved.header))
        self._empty = len(self) == 0

    def _load_or_stay_empty(self, saved: files.SavedBuffer) -> None:
        """Reads the file once. An empty buffer has little state, so it can be put back after a failure."""
        contents = self._contents
        empty_state = [(tensor, tensor.clone()) for tensor in self._state(self._header())]
        try:
            self._load(saved)
        except Exception as error:
            self._clear()
            self._contents = contents
            for tensor, value in empty_state:
                tensor.copy_(value)
            if not isinstance(error, files.DamagedSaveError):
                saved.verify()  # A damaged header can cause any error. If so, that is the one to show.
            raise

    def _count(self, batch_size: int | None) -> int:
        # A graph may be traced ahead of the first extend. torch.compile, though, runs what it traces.
        traced_ahead = torch.compiler.is_compiling() and not torch.compiler.is_dynamo_compiling()
        if self._empty and not traced_ahead:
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

    def _header(self) -> dict[str, Any]:
        filled = min(int(self._ring.written()), self._ring.size)
        header = {"options": self._options.fixed_by_contents(), "filled": filled}
        nothing = {"frame_count": 0, "layout": None, "items": None}
        return header | nothing | (self._contents.describe() if self._contents else {})

    def _state(self, header: dict[str, Any]) -> list[Tensor]:
        return [
            self.beta,
            self._random.lanes.tensor,
            *self._ring.state(),
            *self._sampler.state(header["filled"]),
            *(self._contents.state(header) if self._contents else []),
        ]
