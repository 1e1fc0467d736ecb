"""A file for each `env.library`. Each is imported only when it is needed, and no table lists them."""

import contextlib
import importlib
import inspect
from typing import Any

from sotarl.common.config.env import built_in_libraries
from sotarl.common.envs.base import Backend
from sotarl.common.errors import UserError
from sotarl.common.imports import name_of, resolve


def backends_of(library: str) -> list[type[Backend]]:
    """Those that its file defines, in their order, or the user's `module:Class`. The first builds envs."""
    if ":" not in library:
        module = importlib.import_module(f"{__name__}.{'gymnasium' if library == 'gym' else library}")
        return [x for x in vars(module).values() if _is_backend(x) and x.__module__ == module.__name__]
    backend = resolve(library, "env.library")
    if not _is_backend(backend):
        raise UserError(f"env.library={library} must be a subclass of sotarl.common.envs.base.Backend.")
    if inspect.isabstract(backend):
        raise UserError(f"{library} must define {' and '.join(sorted(backend.__abstractmethods__))}.")
    return [backend]


def library_of(backend: type[Backend]) -> str:
    package, _, file = backend.__module__.rpartition(".")
    return file if package == __name__ else name_of(backend)


def backend_for(env: Any, name: str) -> type[Backend]:
    """The user's own backends are asked first, and then the libraries that the env's classes come from."""
    for backend in reversed(_subclasses(Backend)):
        is_own = ":" in library_of(backend) and "accepts" in vars(backend)
        if is_own and backend.accepts(env):
            return backend
    modules = [each.__module__.split(".") for each in type(env).__mro__]
    libraries = built_in_libraries()
    named = [word for module in modules for word in reversed(module) if word in libraries]
    for library in dict.fromkeys(named + libraries):
        with contextlib.suppress(ModuleNotFoundError):  # No env comes from a library that is not installed.
            for backend in backends_of(library):
                if backend.accepts(env):
                    return backend
    packages = {module[0] for module in modules}
    if "stable_baselines3" in packages:
        raise UserError(
            f"{name} is a VecEnv of Stable-Baselines3. Give the function that makes one of its envs, or that "
            "env's id, and set collector.env_per_collector. In place of SubprocVecEnv, VecNormalize and "
            "VecFrameStack, set collector.mode=parallel, env.normalize_observation and env.frame_stack."
        )
    found = "None" if env is None else f"a {type(env).__name__}"
    if hasattr(env, "num_envs"):
        found = "a vector env of another API. Give a simulator, such as mjlab's, in its wrapper for rsl_rl"
    elif "gym" in packages:
        found = "an env of the old gym package. Wrap it in shimmy.GymV21CompatibilityV0"
    raise UserError(
        f"{name} must be one gymnasium.Env, but it is {found}. Inherit from gymnasium.Env or, for a batch of "
        "envs, from gymnasium.vector.VectorEnv. For another library, write a backend: see docs/envs.md."
    )


def _subclasses(parent: Any) -> list[type[Backend]]:
    return [each for child in parent.__subclasses__() for each in (child, *_subclasses(child))]


def _is_backend(value: Any) -> bool:
    return isinstance(value, type) and issubclass(value, Backend)
