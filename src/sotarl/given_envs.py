"""The `env` and `test_env` of `sotarl.train`, as the config keys that a run records."""

import sys
from collections.abc import Mapping
from typing import Any

from sotarl.common.config.keys import get_key, is_within, nested
from sotarl.common.envs.arguments import storable
from sotarl.common.envs.given import GivenEnv
from sotarl.common.errors import UserError
from sotarl.scripts import Script
from sotarl.settings.compose import ENV_ARGUMENTS, from_dict
from sotarl.settings.values import plain

NAMING_KEYS = ("name", "library", "task")
# A script's own values for these suit its default env, such as Dreamer's pixels.
PREPROCESSING_KEYS = ("env.from_pixels", "env.image_size", "env.frame_skip")


class GivenEnvs:
    """`train` and `test` are None where the config names the env, as it does for an id."""

    def __init__(self, env: Any, test_env: Any) -> None:
        if test_env is env:
            test_env = None
        self.arguments = {"env": env, "logger.test_env": test_env}
        self.train = None if env is None or isinstance(env, str) else GivenEnv(env)
        self.test = None if test_env is None or isinstance(test_env, str) else GivenEnv(test_env)

    def settings(self, script: Script, values: dict[str, Any]) -> dict[str, Any]:
        """The run's nested settings, from the user's dotted `values` and these envs."""
        values = without_private_values(values)
        recorded = {
            "env": self._keys_of("env", self.train, values),
            "logger.test_env": self._keys_of("logger.test_env", self.test, values),
        }
        if "max_episode_steps" in recorded["env"] and recorded["logger.test_env"]:
            # That limit was read from the training env, and is not the test env's.
            typed_limit = values.get("logger.test_env.max_episode_steps", values.get("env.max_episode_steps"))
            recorded["logger.test_env"].setdefault("max_episode_steps", typed_limit)
        for section, keys in recorded.items():
            values |= {f"{section}.{key}": value for key, value in keys.items() if key != "kwargs"}
        if self.train is not None:
            values = self._defaults_for_given_env(script, self.train, values) | values
        config = from_dict(script, values)
        # A preset's arguments are for the preset's env.
        if self.train is not None:
            config["env"]["kwargs"] = recorded["env"].get("kwargs", {})
        if self.test is not None:
            config["logger"]["test_env"]["kwargs"] = recorded["logger.test_env"].get("kwargs", {})
        return config

    @property
    def function_in_main(self) -> str | None:
        """The name of the function that makes the evaluation env, if only this script or notebook has it."""
        function = self.arguments["logger.test_env"] or self.arguments["env"]
        name = getattr(function, "__name__", "")
        is_in_main = getattr(function, "__module__", None) == "__main__"
        return name if is_in_main and getattr(sys.modules["__main__"], name, None) is function else None

    def close(self) -> None:
        for given in (self.train, self.test):
            if given is not None:
                given.close()

    def _keys_of(self, section: str, given: GivenEnv | None, values: Mapping[str, Any]) -> dict[str, Any]:
        argument = self.arguments[section]
        if argument is None:
            return {}
        name = section.removeprefix("logger.")
        for key in NAMING_KEYS if given else ("name",):
            if values.get(f"{section}.{key}") not in (None, argument):
                raise UserError(f"{name}= and {section}.{key} are both given. Leave one out.")
        if given is None:
            return {"name": argument}
        typed = dict(get_key(nested(values), section, {}))
        kwargs = typed.pop("kwargs", {})
        seed = values.get("seed", values.get("env.seed", 0))
        count = values.get("collector.env_per_collector")
        count = count if section == "env" and type(count) is int and count > 0 else 1
        return {"library": "gymnasium", "task": None} | given.config_keys(kwargs, typed, seed, count)

    def _defaults_for_given_env(
        self, script: Script, env: GivenEnv, values: Mapping[str, Any]
    ) -> dict[str, Any]:
        defaults: dict[str, Any] = {}
        if not any(values.get(key) for key in ("preset", "pretrained", "resume", "env.from_pixels")):
            defaults |= dict.fromkeys(PREPROCESSING_KEYS)
        if not script.load().config_type.collects:
            return defaults
        if env.own_batch_size is not None:
            defaults["collector.env_per_collector"] = env.own_batch_size
        if env.exists_once and self.arguments["logger.test_env"] is None:
            defaults["logger.num_test_envs"] = 0
        if env.count is None:
            return defaults
        defaults["collector.env_per_collector"] = env.count
        for key in ("collector.env_per_collector", "logger.num_test_envs"):
            if key in defaults and values.get(key, defaults[key]) != defaults[key]:
                raise UserError(
                    f"An env object is never copied, so {key} is {defaults[key]} and cannot be "
                    f"{values[key]}. For more envs, give a function that makes one."
                )
        return defaults


def without_private_values(values: dict[str, Any]) -> dict[str, Any]:
    """For the arguments of envs and wrappers, as in `{"env.kwargs.token": os.environ["TOKEN"]}`."""
    values = dict(values)
    for key, value in values.items():
        if not is_within(key, ENV_ARGUMENTS):
            continue
        as_plain = plain(value, key)
        if key not in ENV_ARGUMENTS:
            stored = storable({key: as_plain}, [])[key]
            values[key] = value if stored is as_plain else stored
        elif isinstance(as_plain, list):
            values[key] = as_plain
            for wrapper in filter(lambda entry: isinstance(entry, dict), as_plain):
                wrapper |= {name: storable(x, []) for name, x in wrapper.items() if isinstance(x, dict)}
    return values
