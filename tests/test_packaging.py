"""The installed package trains outside the checkout, beside a user's own common.py."""

import shutil
import subprocess
import sys
import sysconfig
import venv

import pytest
from helpers import ROOT, summary


def call(*command, cwd):
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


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
