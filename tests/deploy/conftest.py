import sys

import pytest

from sotarl import cli


@pytest.fixture
def sotarl_command(monkeypatch, capsys, tmp_path):
    """Runs `sotarl` in this process and in `tmp_path`, and returns what it printed, or its error."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, fails=False):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["sotarl", *map(str, arguments)])
        if not fails:
            cli.main()
            return capsys.readouterr().out
        with pytest.raises(SystemExit):
            cli.main()
        return capsys.readouterr().err

    return run
