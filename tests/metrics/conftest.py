import json

import pytest

from crl_envs.cli import main


@pytest.fixture
def crl(capsys, monkeypatch):
    """Runs the command at 80 columns, and gives its output, or with `fails` its error."""
    monkeypatch.setenv("COLUMNS", "80")

    def run(*arguments, fails=False):
        capsys.readouterr()
        status = main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        assert status == int(fails), err
        return err if fails else json.loads(out, parse_constant=pytest.fail) if "--json" in arguments else out

    return run
