"""Where Hydra finds YAML files, how it reads them, and what its errors mean to a user.

Hydra's own reader misreads ordinary presets.
"""

import contextlib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar

import hydra
import yaml
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.object_type import ObjectType
from hydra.core.plugins import Plugins
from hydra.core.utils import JobRuntime
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from hydra.plugins.config_source import ConfigResult, ConfigSource
from hydra.plugins.search_path_plugin import SearchPathPlugin
from hydra.version import VersionBase
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from tqdm import tqdm

from sotarl.common.config.yaml_files import read_yaml
from sotarl.common.errors import UserError, did_you_mean
from sotarl.settings.presets import CONFIGS, GROUPS, SUFFIXES, presets, read_preset

# A folder with one of these names must not turn the key into a config group.
PLAIN_KEYS = ("seed", "device", "precision", "threads", "resume", "pretrained")
# Files of these groups set the run's keys, with or without a `# @package _global_` line.
GLOBAL_GROUPS = ("preset/", "budget/")
PACKAGE_LINE = re.compile(rb"^(?:\xef\xbb\xbf)?[ \t]*#[ \t]*@package[ \t]+([\w.]+)", re.MULTILINE)
# The launch folder holds much else, so only its presets are looked at.
LAUNCH_FOLDER = "launch folder"


class YamlFolder(ConfigSource):
    @staticmethod
    def scheme() -> str:
        return "sotarl"

    def find(self, config_path: str) -> Path | None:
        folder = Path(self.path)
        candidates = [folder / f"{config_path}{suffix}" for suffix in SUFFIXES]
        if config_path.lower().endswith(SUFFIXES):
            candidates.append(folder / config_path)
        if self.provider == LAUNCH_FOLDER:
            if not config_path.startswith("preset/"):
                return None
            if config_path.lower().endswith(SUFFIXES):  # A preset may be named by its file's path.
                candidates.append(folder / config_path.removeprefix("preset/"))
        return next((path for path in candidates if path.is_file()), None)

    def load_config(self, config_path: str) -> ConfigResult:
        path = self.find(config_path)
        assert path is not None
        is_global = config_path.startswith(GLOBAL_GROUPS)
        values = read_preset(path) if is_global else read_yaml(path, allow_empty=True)
        if "resume" in values and path.name == "config.yaml" and path.with_name("summary.json").exists():
            values["resume"] = None  # A run of the first release recorded its own folder there.
        line = PACKAGE_LINE.search(path.read_bytes())
        package = line[1].decode() if line else None
        if is_global and package in (None, "_group_"):
            package = "_global_"
        try:
            config = OmegaConf.create(values)
        except OmegaConfBaseException as error:
            raise UserError(
                f"{path}: {error.full_key} cannot be read: {str(error).splitlines()[0]}."
            ) from None
        return ConfigResult(self.provider, self.full_path(), config, {"package": package})

    def available(self) -> bool:
        return Path(self.path).is_dir()

    def is_config(self, config_path: str) -> bool:
        return self.find(config_path) is not None

    def is_group(self, config_path: str) -> bool:
        if self.provider == LAUNCH_FOLDER and config_path != "preset":
            return False
        return config_path not in PLAIN_KEYS and Path(self.path, config_path).is_dir()

    def list(self, config_path: str, results_filter: ObjectType | None) -> list[str]:
        names = set()
        for path in Path(self.path, config_path).iterdir():
            if path.is_dir() and results_filter != ObjectType.CONFIG:
                names.add(path.name)
            elif path.suffix in SUFFIXES and results_filter != ObjectType.GROUP:
                names.add(path.stem)
        return sorted(names - {"__pycache__"})


class OurFolders(SearchPathPlugin):
    """Hydra cannot remove a plugin, so this one does nothing outside `searching`."""

    sources: ClassVar[list[YamlFolder]] = []

    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        for source in self.sources:
            search_path.prepend(source.provider, source.full_path(), anchor="main")


def sources_of(folders: Sequence[Path]) -> list[YamlFolder]:
    """The first that has a file wins."""
    sources = [YamlFolder("sotarl", f"sotarl://{folder}") for folder in folders]
    return [*sources, YamlFolder(LAUNCH_FOLDER, f"sotarl://{Path.cwd()}")]


@contextlib.contextmanager
def searching(folders: Sequence[Path]) -> Iterator[None]:
    """Hydra starts afresh inside, with these folders. A user's own Hydra app then gets its state back."""
    Plugins.instance().register(YamlFolder)
    Plugins.instance().register(OurFolders)
    outer_sources = OurFolders.sources
    outer_hydra = GlobalHydra.instance().hydra
    outer_version: Any = VersionBase.instance().getbase()
    outer_runtime = JobRuntime().conf.copy()
    OurFolders.sources = sources_of(folders)
    GlobalHydra.instance().clear()
    try:
        yield
    finally:
        OurFolders.sources = outer_sources
        GlobalHydra.instance().hydra = outer_hydra
        VersionBase.instance().version_base = outer_version
        JobRuntime().conf = outer_runtime


def compose_files(root: str | None, overrides: list[str], folders: Sequence[Path] = (CONFIGS,)) -> DictConfig:
    """The composed config, with its `hydra` section."""
    with searching(folders):
        hydra.initialize_config_module("sotarl.configs", version_base="1.3")
        return hydra.compose(root, overrides, return_hydra_config=True)


def output_folder() -> Path:
    """The folder that Hydra has made for the running job."""
    return Path(unresolved(HydraConfig.get().runtime)["output_dir"])  # A name may hold a "${".


def unresolved(node: Any) -> Any:
    """As plain dicts and lists, with each `${...}` as it is written."""
    return OmegaConf.to_container(node)


def check_preset_file(name: str, folders: Sequence[Path]) -> None:
    """Hydra would take the first of two, and say nothing of the other, or of a file with no keys."""
    found = [path for source in sources_of(folders) if (path := source.find(f"preset/{name}"))]
    for path in found[1:]:
        if path.read_bytes() != found[0].read_bytes():
            raise UserError(f"preset={name} could be {found[0]} or {path}. Rename one of them.")
    if found and not read_preset(found[0]):
        tqdm.write(f"{found[0]} sets no keys, so preset={name} changes nothing.")


@contextlib.contextmanager
def hydra_errors(script_name: str) -> Iterator[None]:
    try:
        yield
    except MissingConfigException as error:
        group, _, option = (error.missing_cfg_file or "").partition("/")
        if group in (*GROUPS, "search"):
            raise _unknown_option(script_name, group, option) from None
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


def _unknown_option(script: str, group: str, option: str) -> UserError:
    folder = Path("preset") if group == "preset" else CONFIGS / group
    known = sorted(path.stem for path in folder.glob("*.yaml"))
    own = ""
    if group == "preset":
        known = [*presets(script), *known]
        own = f" Your own go in {folder.absolute()}."
    choices = f" Choose from: {', '.join(known)}." if known else ""
    return UserError(f"There is no {group} '{option}'.{did_you_mean(option, known)}{choices}{own}")
