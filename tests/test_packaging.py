"""The installed package trains outside the checkout, beside a user's own common.py."""

import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
import zipfile

import pytest
import yaml
from helpers import ROOT, summary
from packaging.specifiers import SpecifierSet


def call(*command, cwd):
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def pyproject():
    return tomllib.loads((ROOT / "pyproject.toml").read_text())


def assert_holds_every_source(wheel, clone):
    expected = set()
    for package, folder in pyproject()["tool"]["setuptools"]["package-dir"].items():
        for name in call("git", "ls-files", "*.py", "*.yaml", cwd=clone / folder).splitlines():
            expected.add(f"{package.replace('.', '/')}/{name}")
    names = zipfile.ZipFile(wheel).namelist()
    assert sorted(name for name in names if name.endswith((".py", ".yaml"))) == sorted(expected)


def test_the_import_linter_sees_every_algorithm():
    folders = {script.parent.name for script in ROOT.glob("sota-implementations/*/*.py")}
    roots = pyproject()["tool"]["importlinter"]["root_packages"]
    assert set(roots) == {"sotarl", *(f"sotarl.algos.{folder}" for folder in folders)}


def test_the_workflow_runs_the_ends_of_the_declared_ranges():
    project = pyproject()["project"]
    pythons = SpecifierSet(project["requires-python"]).filter(f"3.{minor}" for minor in range(30))
    (oldest_torch,) = [line.removeprefix("torch>=") for line in project["dependencies"] if "torch>=" in line]
    workflow = yaml.safe_load((ROOT / ".github/workflows/ci.yml").read_text())
    jobs = workflow["jobs"]["check"]["strategy"]["matrix"]["include"]
    assert {job["python"] for job in jobs} == set(pythons)
    assert {job["torch"] for job in jobs} >= {f"{oldest_torch}.0", "latest"}


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_package_trains(source, tmp_path):
    clone = tmp_path / "clone"
    prefix = tmp_path / "venv"
    work = tmp_path / "work"
    call("git", "clone", ROOT, clone, cwd=tmp_path)
    venv.create(prefix)
    # Lends the dependencies, so that no network is needed, but not the editable sotarl among them.
    (packages,) = prefix.glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    offline = ["--no-deps", "--no-index", "--no-build-isolation"]
    target = f"git+{clone.as_uri()}"
    if source == "wheel":
        call(sys.executable, "-m", "pip", "wheel", *offline, clone, cwd=tmp_path)
        (target,) = tmp_path.glob("*.whl")
        assert_holds_every_source(target, clone)
    call(prefix / "bin/python", "-m", "pip", "install", "--ignore-installed", *offline, target, cwd=tmp_path)
    shutil.rmtree(clone)
    work.mkdir()
    (work / "common.py").write_text("MINE = True\n")

    call(
        prefix / "bin/sotarl",
        "train",
        "sac",
        "preset=sac/pendulum",
        "budget=smoke",
        "hydra.run.dir=run",
        cwd=work,
    )

    assert summary(work / "run")["status"] == "finished"
    program = (
        "import common, sotarl.common.agent as a; sotarl.load_policy('run'); print(common.MINE, a.__file__)"
    )
    assert call(prefix / "bin/python", "-c", f"import sotarl; {program}", cwd=work).startswith(
        f"True {prefix}"
    )
    assert not (packages / "common").exists()
