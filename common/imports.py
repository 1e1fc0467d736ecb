"""Names of the form `module:attribute`, and the user's code that they stand for."""

import functools
import importlib
import pkgutil
import re
import sys
import sysconfig
from pathlib import Path
from typing import Any

from sotarl.common.errors import UserError, did_you_mean

# Ends the name of an object that was built in Python, and that no import gives back.
BUILT = "(...)"
# These may lie outside site-packages, as after `pip install --target`.
LIBRARIES = sys.stdlib_module_names | {"sotarl", "torch", "tensordict", "numpy"}
STANDARD_LIBRARY = sysconfig.get_path("stdlib") + "/"


def name_of(value: Any) -> str:
    """Of a class or a function. A `partial` or an instance is `module:Class(...)`, without its arguments."""
    if isinstance(value, functools.partial):
        return name_of(value.func).removesuffix(BUILT) + BUILT
    if not hasattr(value, "__qualname__"):
        return name_of(type(value)) + BUILT
    return f"{value.__module__}:{value.__qualname__}"


def names_code(text: str) -> bool:
    """Whether it is `module:name`, or a try at that, rather than the path of a file that exists."""
    return bool(re.fullmatch(r".{2,}:[A-Za-z_<][\w.<>]*(\(\.\.\.\))?", text)) and not Path(text).exists()


def is_own_file(file: str) -> bool:
    """Whether it is Python source from outside the standard library and the installed packages."""
    is_installed = file.startswith(STANDARD_LIBRARY) or "/site-packages/" in file or "/dist-packages/" in file
    return file.endswith(".py") and not is_installed


def is_users_module(module: str) -> bool:
    file = getattr(sys.modules.get(module), "__file__", None)  # A notebook has none.
    return bool(module) and module.partition(".")[0] not in LIBRARIES and (not file or is_own_file(file))


def resolve(name: str, key: str) -> Any:
    """The object called `package.module.name` or `package.module:name` in the config's `key`."""
    if name.endswith(BUILT):
        raise UserError(f"{key} was the object {name}. Give it again, in the config of sotarl.train.")
    module, _, attribute = name.rpartition(":" if ":" in name else ".")
    if not module:
        raise UserError(f"{key}: give '{name}' with its module, as in my_module:{name}.")
    known = dir(import_user_module(module, key))
    try:
        return pkgutil.resolve_name(f"{module}:{attribute}")
    except AttributeError:
        raise UserError(f"{key}: {module} has no '{attribute}'.{did_you_mean(attribute, known)}") from None


def import_user_module(module: str, wanted_by: str) -> Any:
    """Looks in the launch folder too, which Python does not do for a script or an installed command."""
    if "/" in module or module.startswith(".") or module.endswith(".py"):
        name = module.rpartition("/")[2].removesuffix(".py").lstrip(".")
        fixed = wanted_by.replace(module, name) if f"={module}" in wanted_by else name
        raise UserError(
            f"{wanted_by} needs a module's name, but '{module}' is a path. Write {fixed}, and launch from "
            "the folder that holds the file, or add that to PYTHONPATH."
        )
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise  # One of that module's own imports failed.
        raise UserError(
            f"{wanted_by} needs the module '{module}', which is neither installed nor in {Path.cwd()}. "
            "Check its name, or launch from the folder that holds it."
        ) from None
