"""A run's `teacher=`: opening it, and its part of the run's fingerprint."""

import contextlib
import functools
import inspect
from pathlib import Path
from typing import Any

from torch import nn
from tqdm import tqdm

from sotarl.common.agent import Agent
from sotarl.common.controllers import RANDOM, make_controller
from sotarl.common.envs.arguments import constructor_arguments, digest_of
from sotarl.common.errors import UserError
from sotarl.common.imports import BUILT, names_code, resolve
from sotarl.common.loops.collector import Collector
from sotarl.common.loops.teacher import Teacher
from sotarl.common.run.own_code import MAIN, code_of
from sotarl.common.run.policy_file import acting_weights, read_policy, weights_digest
from sotarl.common.run.request import RunRequest


def make_teacher(source: Any, agent: Agent, collector: Collector) -> Teacher:
    """`source` is `make_controller`'s. With None, the config must name code."""
    cfg = agent.cfg
    if source is None:
        source = RANDOM if cfg.teacher == RANDOM else resolve(cfg.teacher, "teacher")
    skip = cfg.env.frame_skip or 1
    if isinstance(source, Agent) and (own_skip := source.cfg.env.frame_skip or 1) != skip:
        tqdm.write(f"The teacher learnt with env.frame_skip={own_skip}, but this run has {skip}.")
    samples = isinstance(source, Agent) and source.cfg.policy_samples
    label = f"teacher={cfg.teacher}"
    controller = make_controller(source, collector.envs, label, cfg.env.stacked_frames, samples)
    controller.act(collector.observation)  # So one that does not fit is refused before any compiling.
    controller.restart()
    return Teacher(controller, agent)


def teacher_parts(name: str, request: RunRequest) -> dict[str, dict[str, str]]:
    """It imports nothing. What only this process holds is in a part of its own, as it is for an env."""
    if name == RANDOM:
        return {}
    if not names_code(name):
        file = Path(name) / "policy.pt" if Path(name).is_dir() else Path(name)
        with contextlib.suppress(UserError):  # Opening the teacher says what is wrong.
            return {"teacher_weights": weights_digest(read_policy(file)["weights"])}
        return {}
    given = request.controllers.get("teacher")
    if isinstance(given, Agent):
        return {"teacher_weights": weights_digest(acting_weights(given))}
    module, _, attribute = name.removesuffix(BUILT).partition(":")
    # A lambda or a local function has no definition of that name.
    code = code_of([f"{module}:{attribute}"], None if "<" in name else request.main_source)
    held = {"code": code.pop(MAIN)} if MAIN in code else {}
    if given is not None and (name.endswith(BUILT) or "<" in name):
        held |= _held_values(given)
    return {"teacher_code": code, "teacher_in_main": held}


def _held_values(given: Any) -> dict[str, str]:
    """Of an object that no import gives back: its arguments or its weights, or a lambda's text."""
    if isinstance(given, functools.partial):
        return {"arguments": digest_of(_numbers([*given.args, *given.keywords.values()]))}
    if inspect.isfunction(given):
        variables = inspect.getclosurevars(given)
        values = [*given.__code__.co_consts, *variables.nonlocals.values(), *variables.globals.values()]
        return {"code": digest_of([given.__code__.co_code.hex(), given.__code__.co_names, _numbers(values)])}
    given = given.__self__ if inspect.ismethod(given) else given
    network = getattr(given, "policy", given)  # Stable-Baselines3 keeps its network there.
    if isinstance(network, nn.Module):
        return weights_digest(network.state_dict())
    return {"arguments": digest_of(constructor_arguments([given]))}


def _numbers(values: list[Any]) -> list[Any]:
    """Other objects would be told apart by their addresses."""
    as_lists = [value.tolist() if hasattr(value, "tolist") else value for value in values]
    return [value for value in as_lists if _is_data(value)]


def _is_data(value: Any) -> bool:
    return (
        all(map(_is_data, value)) if isinstance(value, list | tuple) else isinstance(value, int | float | str)
    )
