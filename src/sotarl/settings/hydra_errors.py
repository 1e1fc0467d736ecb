"""Hydra's errors, as messages for the user."""

import contextlib
from collections.abc import Iterator

import yaml
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf.errors import OmegaConfBaseException

from sotarl.common.errors import UserError, did_you_mean
from sotarl.settings.presets import CONFIGS, GROUPS, unknown_option


@contextlib.contextmanager
def hydra_errors(script_name: str) -> Iterator[None]:
    try:
        yield
    except MissingConfigException as error:
        group, _, option = (error.missing_cfg_file or "").partition("/")
        if group == "search":
            known = sorted(path.stem for path in (CONFIGS / "search").glob("*.yaml"))
            raise UserError(
                f"There is no search '{option}'.{did_you_mean(option, known)} Choose from: "
                f"{', '.join(known)}."
            ) from None
        if group in GROUPS:
            raise UserError(unknown_option(script_name, group, option)) from None
        raise UserError(str(error).partition("\nConfig search path")[0].strip()) from None
    except OverrideParseException as error:
        raise UserError(
            f"Could not read {error.override}. Close its brackets, or quote it: {error}"
        ) from None
    except HydraException as error:
        raise UserError(f"{error} {error.__cause__ or ''}".strip()) from None


@contextlib.contextmanager
def file_errors(script_name: str) -> Iterator[None]:
    """Around composing alone. Hydra also raises plain errors for a file that it cannot use."""
    try:
        with hydra_errors(script_name):
            yield
    except UserError:
        raise
    except RecursionError:
        raise UserError("The YAML files name each other in a ring. Check their defaults lists.") from None
    except (ValueError, OSError, AssertionError, OmegaConfBaseException, yaml.YAMLError) as error:
        raise UserError(f"The YAML files could not be combined: {error}") from None
