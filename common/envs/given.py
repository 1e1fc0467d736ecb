"""An env that was given to `sotarl.train`, in place of a name."""

import functools
import inspect
from typing import Any

import gymnasium

from sotarl.common.envs.arguments import constructor_arguments, digest_of, storable, with_variables
from sotarl.common.envs.backends import backend_for, library_of
from sotarl.common.envs.base import Backend
from sotarl.common.envs.functions import call_env_function, count_parameter
from sotarl.common.envs.naming import function_name, label_of, registered_id, registered_keys
from sotarl.common.envs.open_envs import OpenEnv, explaining_second_opening
from sotarl.common.envs.randomness import PrivateRandomness
from sotarl.common.envs.seeding import EnvSeeding
from sotarl.common.errors import UserError
from sotarl.common.imports import name_of


class GivenEnv:
    """A function that makes an env, or one env object. An object is never copied or closed."""

    def __init__(self, source: Any) -> None:
        # A TorchRL env can be called too.
        is_function = inspect.isclass(source) or (callable(source) and not hasattr(source, "step"))
        self.function = source if is_function else None
        self.env = None if is_function else source
        # What messages call it.
        self.name = getattr(self.function, "__name__", "The env")
        # The object's number of envs. None for a function, and for an object that serves any number.
        self.count: int | None = None
        # The size of the batch that a function makes, unless it has to be told one.
        self.own_batch_size: int | None = None
        # The id that the function passed to `gymnasium.make`. A worker needs its registration.
        self.registered_id: str | None = None
        # For a run's summary: an unnamed env's `arguments`, or that a named one has its `own_time_limit`.
        self.facts: dict[str, Any] = {}
        # Of an unnamed env: the classes and functions that it comes from, as `module:name`.
        self.origins: list[str] = []
        self._contents: dict[str, str] = {}
        # The user's `env.kwargs`, and those that `config_keys` recorded in their place.
        self._own_kwargs: dict[str, Any] = {}
        self._recorded_kwargs: dict[str, Any] = {}
        # What the function built to be looked at, and the seed if its constructor drew random numbers.
        self._first: Any = None
        self._first_seed: int | None = None
        self.backend: Any = None
        if not is_function:
            self.backend = backend_for(source, self.name)
            self.name = label_of(self.backend.layers_of(source)[-1])
            self.count = self.backend.count_of(source)

    @property
    def exists_once(self) -> bool:
        """Whether it is an object that only one set of envs can use at a time."""
        return self.function is None and not self.backend.is_shareable(self.env)

    def find_backend(self, kwargs: dict[str, Any]) -> type[Backend]:
        """A function that has not been called yet is called with `kwargs`."""
        if self.backend is None:
            self._own_kwargs = self._recorded_kwargs = kwargs
            self._build_first(seed=0)
        return self.backend

    def config_keys(
        self, kwargs: dict[str, Any], typed: dict[str, Any] | None = None, seed: int = 0, count: int = 1
    ) -> dict[str, Any]:
        """The `env` keys to record: the env's id, else its function's name, else a label.

        They replace the user's. `typed` holds the user's other `env` keys, and `seed` is the run's.
        A function that needs `num_envs` is told `count`, so that a simulator need not be made twice.
        """
        self._own_kwargs = with_variables(kwargs)
        if self.function is None:
            self._check_no_kwargs(kwargs)
            env = self.env
        else:
            env = self._build_first(EnvSeeding(seed).constructor_seed(0), count)
        backend = self.backend
        innermost = backend.layers_of(env)[-1]
        self.registered_id = registered_id(innermost)
        ids = [name for name, kind in backend.ids.items() if kind is self.function]
        if keys := registered_keys(env, typed or {}):
            keys["kwargs"] = storable(keys["kwargs"], _all_layers(env, backend))
            if keys.get("max_episode_steps") not in (None, (typed or {}).get("max_episode_steps")):
                self.facts = {"own_time_limit": True}
        elif name := ids[-1] if ids else function_name(self.function):
            keys = {"name": name, "library": library_of(backend), "kwargs": kwargs}
        else:
            keys = {"name": label_of(innermost), "library": "python", "kwargs": kwargs}
            self._record(env)
        self.name = keys["name"]
        if self._first is not None:
            self._opened.name = self.name
        self._recorded_kwargs = with_variables(keys["kwargs"])
        return keys

    def observe(self) -> tuple[dict[str, Any], dict[str, str]]:
        """An unnamed env's plain arguments, and digests of the others. An object's are read anew."""
        if self.origins and self.env is not None:
            self._record(self.env)
        return self.facts.get("arguments", {}), self._contents

    def _record(self, env: Any) -> None:
        every = _all_layers(env, self.backend)
        # Runs from before the fingerprint recorded only these layers' arguments.
        outer = self.backend.layers_of(env)
        if library_of(self.backend) == "pettingzoo" or (self.function and not self.backend.count_of(env)):
            outer = []
        arguments, contents = constructor_arguments(outer)
        inner = constructor_arguments(every[len(outer) :])
        self.facts = {"arguments": arguments}
        kinds = [type(layer) for layer in every]
        self._contents = contents | inner[0] | inner[1]
        self._contents["list of wrappers"] = digest_of([kind.__name__ for kind in kinds])
        makers = [self.function, *(make for layer in every for make in vars(layer).get("env_fns", []))]
        self.origins = [name_of(each) for maker in [*kinds, *makers] for each in _definitions(maker)]

    def _build_first(self, seed: int, count: int = 1) -> Any:
        self.close()
        randomness = PrivateRandomness()
        parameter = count_parameter(self.function)
        needs_count = parameter is not None and parameter.default is parameter.empty
        kwargs = ({"num_envs": count} if needs_count else {}) | self._own_kwargs
        with randomness.active(seed), explaining_second_opening(self.name, several_to_train=False):
            env = call_env_function(self.function, kwargs, self.name)  # type: ignore[arg-type]
        self.backend = backend_for(env, f"What {self.name} returned")
        self._first = env
        self._first_seed = seed if randomness.has_drawn_since(seed) else None
        self._opened = OpenEnv(self.name)
        size = self.backend.count_of(env)
        if kwargs == self._own_kwargs and size and (size > 1 or not self.backend.separate_envs):
            self.own_batch_size = size
        return env

    def build(self, kwargs: dict[str, Any], count: int, seed: int) -> Any:
        """`kwargs` is the config's, and `seed` is what the global generators have been seeded with."""
        # What was recorded from the env is already in it.
        changed = dict(item for item in kwargs.items() if item not in self._recorded_kwargs.items())
        if self.function is None:
            self._check_no_kwargs(changed)
            return self.env
        # A function of single envs, or a TorchRL class, keeps the default of its `num_envs`.
        is_told = count_parameter(self.function) and library_of(self.backend) not in ("gymnasium", "torchrl")
        first = self._first
        fits = first is not None and (not is_told or self.backend.count_of(first) == count)
        if fits and not changed and self._first_seed in (None, seed):
            self._first = None
            self._opened.release()
            return first
        self.close()
        size = {"num_envs": count} if is_told else {}
        return call_env_function(self.function, size | self._own_kwargs | changed, self.name)

    def _check_no_kwargs(self, kwargs: dict[str, Any]) -> None:
        if kwargs:
            raise UserError(
                f"env.kwargs.{next(iter(kwargs))} cannot reach an env object, which is already built. "
                "Pass it to the constructor yourself, or give a function that makes the env."
            )

    def leave_to_workers(self, mode: str) -> None:
        """Call it before sending this to a worker, which builds its own env."""
        if self.function is None:
            raise UserError(
                f"collector.mode={mode} builds envs in other processes, but an env object is never copied. "
                "Give a function that makes the env, or set collector.mode=inline."
            )
        self.close()

    def close(self) -> None:
        """Closes the env that was built to be looked at, if nothing has used it."""
        if self._first is not None:
            env, self._first = self._first, None
            self._opened.release()
            self.backend.close_env(env)


def _all_layers(env: Any, backend: type[Backend]) -> list[Any]:
    """The wrappers and the env, and then what a vector env or a TorchRL wrapper holds."""
    found = backend.layers_of(env)
    if isinstance(found[-1], gymnasium.vector.SyncVectorEnv):
        return [*found, *Backend.layers_of(found[-1].envs[0])]
    wrapped = vars(found[-1]).get("_env")
    return [*found, *Backend.layers_of(wrapped)] if isinstance(wrapped, gymnasium.Env) else found


def _definitions(maker: Any) -> list[Any]:
    """A class or a function itself. For a lambda, only those that it names."""
    if isinstance(maker, functools.partial):
        return _definitions(maker.func)
    if inspect.isfunction(maker) and "<" in maker.__qualname__:
        named = [maker.__globals__.get(name) for name in maker.__code__.co_names]
        return [each for each in named if inspect.isclass(each) or inspect.isfunction(each)]
    return [maker] if hasattr(maker, "__qualname__") else []
