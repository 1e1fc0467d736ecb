"""The keys, shapes and dtypes of a transition, and conversion between batches and flat dicts."""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor

from sotarl.common.errors import UserError

Key = str | tuple[str, ...]
Leaves = Mapping[Key, Any]  # Tensors or NumPy arrays.
Rows = dict[Key, Tensor]
Batch: TypeAlias = TensorDictBase | Leaves

REWARD = ("next", "reward")
DONE = ("next", "done")
TERMINATED = ("next", "terminated")
TRUNCATED = ("next", "truncated")
# TorchRL's collectors number the episodes. With several workers, one may stop without being done.
TRAJECTORY = ("collector", "traj_ids")

NUMPY_DTYPES = {
    getattr(torch, name): np.dtype(name)
    for name in (
        *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
        *("float16", "float32", "float64", "complex64", "complex128"),
    )
}
_TORCH_DTYPES = {numpy_dtype: dtype for dtype, numpy_dtype in NUMPY_DTYPES.items()}


class LeafType(NamedTuple):
    """The shape and dtype of one key, in one transition."""

    shape: tuple[int, ...]
    dtype: torch.dtype


class Layout:
    """What every transition in a buffer looks like."""

    def __init__(self, fields: dict[Key, LeafType], group_shapes: dict[Key, tuple[int, ...]]) -> None:
        # Sorted, so that the order of a batch's keys does not decide where they are stored or saved.
        self.fields = dict(sorted(fields.items(), key=lambda entry: path_of(entry[0])))
        # The batch dimensions that a nested TensorDict adds, such as one for agents.
        self.group_shapes = group_shapes

    @classmethod
    def of(cls, batch: Batch) -> "Layout":
        leaves, batch_shape = flatten(batch)
        fields = {
            key: LeafType(tuple(leaf.shape[len(batch_shape) :]), dtype_of(key, leaf))
            for key, leaf in leaves.items()
        }
        group_shapes: dict[Key, tuple[int, ...]] = {}
        if isinstance(batch, TensorDictBase):
            for key, group in batch.items(include_nested=True):
                if isinstance(group, TensorDictBase) and group.ndim > len(batch_shape):
                    group_shapes[path_of(key)] = tuple(group.shape[len(batch_shape) :])
        return cls(fields, group_shapes)

    def check(self, leaves: Leaves, batch_shape: tuple[int, ...]) -> None:
        check_keys(leaves, self.fields)
        for key, (shape, dtype) in self.fields.items():
            leaf = leaves[key]
            if dtype_of(key, leaf) != dtype:
                raise UserError(
                    f"Key {key!r} has dtype {leaf.dtype}, but the replay buffer holds {dtype}. Convert it."
                )
            if leaf.shape != batch_shape + shape:
                raise UserError(
                    f"Key {key!r} has shape {list(leaf.shape)}, but the replay buffer expects "
                    f"{list(batch_shape + shape)}. For items of uneven shape, use storage='list'."
                )

    def check_same(self, other: "Layout") -> None:
        empty = {key: torch.empty(0, *shape, dtype=dtype) for key, (shape, dtype) in other.fields.items()}
        self.check(empty, (0,))

    def require(self, key: Key, option: str) -> LeafType:
        if key not in self.fields:
            raise UserError(f"{option} needs the key {key!r}. Add it to the transitions.")
        return self.fields[key]

    def to_json(self) -> dict[str, Any]:
        fields = [(key, shape, str(dtype)) for key, (shape, dtype) in self.fields.items()]
        return {"fields": fields, "group_shapes": list(self.group_shapes.items())}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Layout":
        dtypes = {str(dtype): dtype for dtype in vars(torch).values() if isinstance(dtype, torch.dtype)}
        fields: dict[Key, LeafType] = {
            key if isinstance(key, str) else tuple(key): LeafType(tuple(shape), dtypes[dtype])
            for key, shape, dtype in saved["fields"]
        }
        return cls(fields, {tuple(key): tuple(shape) for key, shape in saved["group_shapes"]})


def path_of(key: Key) -> tuple[str, ...]:
    return (key,) if isinstance(key, str) else key


def dtype_of(key: Key, leaf: Any) -> torch.dtype:
    if isinstance(leaf, np.ndarray):
        if leaf.dtype in _TORCH_DTYPES:
            return _TORCH_DTYPES[leaf.dtype]
    elif isinstance(leaf, Tensor):
        return leaf.dtype
    raise UserError(
        f"Key {key!r} holds a {type(leaf).__name__}, not a tensor or an array of numbers. Convert or drop it."
    )


def check_keys(leaves: Leaves, known: Leaves) -> None:
    for key in known:
        if key not in leaves:
            raise UserError(f"The batch lacks key {key!r}, which the replay buffer holds. Add it.")
    if len(leaves) != len(known):
        extra = [key for key in leaves if key not in known]
        raise UserError(f"The batch has keys {extra}, which the replay buffer does not hold. Drop them.")


def flatten(batch: Batch) -> tuple[Leaves, tuple[int, ...]]:
    """A batch's leaves and its batch dimensions, which for a plain dict are [envs, steps]."""
    if isinstance(batch, dict):
        # The first leaf gives the batch dimensions. `Layout.check` compares the others with it.
        for key, leaf in batch.items():
            if getattr(leaf, "ndim", 0) < 2:
                raise UserError(
                    f"Key {key!r} of a plain dict must be an array of shape [envs, steps, ...]. "
                    "Reshape it, or pass a TensorDict."
                )
            return batch, tuple(leaf.shape[:2])
    elif isinstance(batch, TensorDictBase):
        leaves = _leaves(batch, ())
        if leaves:
            return leaves, tuple(batch.batch_size)
    raise UserError(
        f"The replay buffer takes a non-empty TensorDict or dict, not this {type(batch).__name__}. "
        "For a list of items, use storage='list'."
    )


def _leaves(group: TensorDictBase, prefix: tuple[str, ...]) -> dict[Key, Any]:
    leaves: dict[Key, Any] = {}
    for name, value in group.items():
        if not isinstance(value, Tensor) and isinstance(value, TensorDictBase):
            leaves.update(_leaves(value, (*prefix, name)))
        else:
            leaves[(*prefix, name) if prefix else name] = value
    return leaves


def nest(
    rows: Rows,
    batch_shape: tuple[int, ...],
    device: torch.device,
    group_shapes: dict[Key, tuple[int, ...]],
    prefix: tuple[str, ...] = (),
) -> TensorDict:
    """The TensorDict of leaves that are known to have the right shape and device."""
    entries: dict[str, Any] = {}
    groups: dict[str, Rows] = {}
    for key, leaf in rows.items():
        if isinstance(key, str):
            entries[key] = leaf
        elif len(key) == 1:
            entries[key[0]] = leaf
        else:
            groups.setdefault(key[0], {})[key[1:]] = leaf
    for name, group in groups.items():
        entries[name] = nest(group, batch_shape, device, group_shapes, (*prefix, name))
    batch_size = torch.Size(batch_shape + group_shapes.get(prefix, ()))
    # The checks of the public constructor would cost as much as gathering the rows.
    return TensorDict._new_unsafe(entries, batch_size, device, non_blocking=True, nested=False)


def as_tensor(leaf: Any, device: torch.device) -> Tensor:
    if isinstance(leaf, np.ndarray):
        leaf = torch.from_numpy(leaf.copy())  # torch takes neither read-only nor reversed arrays.
    return leaf.detach().to(device)
