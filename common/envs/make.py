"""Picks the kind of envs that a config asks for."""

import functools

from sotarl.common.config import EnvConfig
from sotarl.common.envs.atari import AtariEnvs, is_atari
from sotarl.common.envs.base import Envs, Role
from sotarl.common.envs.gym import make_gym_env
from sotarl.common.envs.inline import InlineEnvs


def make_envs(cfg: EnvConfig, count: int, role: Role) -> Envs:
    if is_atari(cfg.name):
        return AtariEnvs(cfg, range(count), role)
    return InlineEnvs(functools.partial(make_gym_env, cfg), range(count), role)
