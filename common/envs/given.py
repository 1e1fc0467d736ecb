"""An env that was given to `sotarl.train`, in place of a name."""

import functools
import inspect
from typing import Any

import gymnasium

from sotarl.common.envs.arguments import constructor_arguments, digest_of, storable, with_variables
from sotarl.common.envs.base import EnvSeeding
from sotarl.common.envs.contract import check_kind, is_envbase, is_vector, layers
from sotarl.common.envs.functions import call_env_function, count_parameter
from sotarl.common.envs.instances import Instance, envbase_layers, explaining_second_opening, mark_open
from sotarl.common.envs.naming import function_name, label_of, registered_id, registered_keys
from sotarl.common.envs.pettingzoo import TeamEnv, as_gymnasium
from sotarl.common.envs.randomness import PrivateRandomness
from sotarl.common.envs.tensor.make import is_tensor_env, tensor_env_keys
from sotarl.common.errors import UserError
from sotarl.common.imports import name_of


class GivenEnv:
    """A function that makes an env, or one env object. An object is never copied, shared or closed."""

    def __init__(self, env_or_function: Any) -> None:
        env_or_function = as_gymnasium(env_or_function, "The env")
        # A TorchRL env can be called too.
        is_object = isinstance(env_or_function, gymnasium.Env) or is_envbase(env_or_function)
        # Of a function, this is known once it has been called.
        self.is_vector = is_vector(env_or_function)
        # A class, or an object. Like a function, either serves any number of envs.
        self.tensor_env = env_or_function if is_tensor_env(env_or_function) else None
        is_function = self.tensor_env is not None or (callable(env_or_function) and not is_object)
        self.function = env_or_function if is_function else None
        self.env = None if is_function else env_or_function
        # The object's number of envs. A function makes as many as are wanted.
        self.count: int | None = None
        # The size of the vector env that a function makes, unless it has to be told one.
        self.own_batch_size: int | None = None
        # What messages call it.
        self.name = getattr(self.function, "__name__", "The env")
        if not is_function:
            check_kind(self.env, self.name)
            self.name = label_of(self.env)
            self.count = env_or_function.batch_size.numel() if is_envbase(self.env) else 1
            if self.is_vector:
                self.count = env_or_function.num_envs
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
        # What `config_keys` built to look at, and the seed if its constructor drew random numbers.
        self._first: Instance | None = None
        self._first_seed: int | None = None

    def config_keys(
        self, kwargs: dict[str, Any], typed: dict[str, Any] | None = None, seed: int = 0
    ) -> dict[str, Any]:
        """The `env` keys to record, from which the command line can rebuild the env if that is possible.

        They replace the user's. `typed` holds the user's other `env` keys, and `seed` is the run's.
        """
        if self.tensor_env is not None:
            tensor_keys = tensor_env_keys(self.tensor_env, kwargs)
            self.name = tensor_keys["name"]
            if tensor_keys["library"] == "python":
                self._record(self.tensor_env)
            return tensor_keys
        self.close()
        self._own_kwargs = with_variables(kwargs)
        if self.function is None:
            self._check_no_kwargs(kwargs)
            env = self.env
        else:
            env = self._build_first(EnvSeeding(seed).constructor_seed(0))
            self.registered_id = registered_id(env)
        keys = registered_keys(env, typed or {})
        if keys is not None:
            keys["kwargs"] = storable(keys["kwargs"], _all_layers(env))
        if keys is None and (name := function_name(self.function)):
            library = "torchrl" if is_envbase(env) else "vector" if self.is_vector else "gymnasium"
            library = "pettingzoo" if isinstance(env, TeamEnv) else library
            keys = {"name": name, "library": library, "kwargs": kwargs}
        if keys is None:
            keys = {"name": label_of(env), "library": "python", "kwargs": kwargs}
            self._record(env)
        elif keys.get("max_episode_steps") not in (None, (typed or {}).get("max_episode_steps")):
            self.facts = {"own_time_limit": True}
        self.name = keys["name"]
        if self._first is not None:
            mark_open(self._first, self.name)
        self._recorded_kwargs = with_variables(keys["kwargs"])
        return keys

    def observe(self) -> tuple[dict[str, Any], dict[str, str]]:
        """An unnamed env's plain arguments, and digests of the others. An object's are read anew."""
        if self.origins and (env := self.tensor_env if self.env is None else self.env) is not None:
            self._record(env)
        return self.facts.get("arguments", {}), self._contents

    def _record(self, env: Any) -> None:
        every = [] if isinstance(env, type) else _all_layers(env)
        # Runs from before the fingerprint recorded only the outer layers' arguments.
        outer = every and (envbase_layers(env) if is_envbase(env) else layers(env))
        arguments, contents = constructor_arguments(outer)
        inner = constructor_arguments(every[len(outer) :])
        self.facts = {"arguments": arguments}
        kinds = [type(layer) for layer in every]
        self._contents = contents | inner[0] | inner[1]
        self._contents["list of wrappers"] = digest_of([kind.__name__ for kind in kinds])
        makers = [self.function, *(make for layer in every for make in vars(layer).get("env_fns", []))]
        self.origins = [name_of(each) for maker in [*kinds, *makers] for each in _definitions(maker)]

    def _build_first(self, seed: int) -> Any:
        randomness = PrivateRandomness()
        with randomness.active(seed), explaining_second_opening(self.name, several_to_train=False):
            self._first = self._build(self._own_kwargs, count=1)
        if self.is_vector and not self._needs_count(self._own_kwargs):
            self.own_batch_size = self._first.env.num_envs
        self._first_seed = seed if randomness.has_drawn_since(seed) else None
        return self._first.env

    def open(self, kwargs: dict[str, Any], seed: int, count: int = 1) -> Instance:
        """`kwargs` is the config's, and `seed` is what the global generators have been seeded with.

        A function that makes a vector env, and takes `num_envs`, is asked for `count`.
        """
        # What was recorded from the env is already in it.
        changed = {
            key: value
            for key, value in kwargs.items()
            if key not in self._recorded_kwargs or self._recorded_kwargs[key] != value
        }
        if self.function is None:
            self._check_no_kwargs(changed)
            return Instance(self.env, self.name, owned=False)
        is_same = self._first is not None and not changed and self._first_seed in (None, seed)
        if self._first is not None and is_same and not (self.is_vector and self._first.env.num_envs != count):
            first = self._first
            self._first = None
            return first
        self.close()
        return self._build(self._own_kwargs | changed, count)

    def _needs_count(self, kwargs: dict[str, Any]) -> bool:
        parameter = count_parameter(self.function)
        return parameter is not None and parameter.default is parameter.empty and "num_envs" not in kwargs

    def _build(self, kwargs: dict[str, Any], count: int) -> Instance:
        assert self.function is not None
        if self._needs_count(kwargs) or (self.is_vector and count_parameter(self.function)):
            kwargs = {"num_envs": count} | kwargs
        env = as_gymnasium(call_env_function(self.function, kwargs, self.name), self.name)
        check_kind(env, f"What {self.name} returned")
        self.is_vector = is_vector(env)
        return Instance(env, self.name)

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
        """Closes the env that `config_keys` built, if nothing has used it."""
        if self._first is not None:
            self._first.close()
            self._first = None


def _all_layers(env: Any) -> list[Any]:
    """The wrappers and the env, and then what a team, a vector env or a TorchRL wrapper holds."""
    found = envbase_layers(env) if is_envbase(env) else layers(env)
    if isinstance(found[-1], TeamEnv):
        return [*found, *found[-1].layers]
    if isinstance(found[-1], gymnasium.vector.SyncVectorEnv):
        return [*found, *_all_layers(found[-1].envs[0])]
    wrapped = vars(found[-1]).get("_env")
    return [*found, *layers(wrapped)] if isinstance(wrapped, gymnasium.Env) else found


def _definitions(maker: Any) -> list[Any]:
    """A class or a function itself. For a lambda, only those that it names."""
    if isinstance(maker, functools.partial):
        return _definitions(maker.func)
    if inspect.isfunction(maker) and "<" in maker.__qualname__:
        named = [maker.__globals__.get(name) for name in maker.__code__.co_names]
        return [each for each in named if inspect.isclass(each) or inspect.isfunction(each)]
    return [maker] if hasattr(maker, "__qualname__") else []
