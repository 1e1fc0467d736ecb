"""Paths through Dict and Tuple spaces, and how messages write them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

# The keys and indices that lead to one array. It is empty where there is no Dict or Tuple.
SpacePath = tuple[str | int, ...]


def path_name(root: str, path: SpacePath) -> str:
    """As in `observation['arm'][0]`."""
    return root + "".join(f"[{key!r}]" for key in path)


def value_at(values: Any, path: SpacePath) -> Any:
    for key in path:
        values = values[key]
    return values


def map_leaves(function: Callable, values: Any) -> Any:
    """The same dicts and tuples, with `function` of all else that they hold."""
    if isinstance(values, Mapping):
        return {key: map_leaves(function, value) for key, value in values.items()}
    if isinstance(values, tuple):
        return tuple(map_leaves(function, value) for value in values)
    return function(values)


def nest(leaves: Mapping[SpacePath, Any], make_dict: Callable = dict, make_tuple: Callable = tuple) -> Any:
    """The structure in which each path leads to its leaf. Keys that count from 0 make a tuple."""
    if () in leaves:
        return leaves[()]
    branches: dict[Any, dict[SpacePath, Any]] = {}
    for path, leaf in leaves.items():
        branches.setdefault(path[0], {})[path[1:]] = leaf
    children = {key: nest(branch, make_dict, make_tuple) for key, branch in branches.items()}
    if list(children) == list(range(len(children))):
        return make_tuple(children.values())
    return make_dict(children)


def listed(numbers: Sequence[float]) -> str:
    """One number if they are all the same. Otherwise a list, cut short if it is long."""
    if len(set(numbers)) == 1:
        return f"{numbers[0]:.7g}"
    shown = [f"{number:.7g}" for number in numbers[:8]]
    if len(numbers) > len(shown):
        shown.append("...")
    return f"[{', '.join(shown)}]"
