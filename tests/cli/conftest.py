import json

import pytest
from typer.testing import CliRunner

from jaxmoments.cli import app


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch):
    """Each test runs in its own directory, which also takes the compilation cache."""
    for module in "chardet", "pandas", "platformdirs":  # A GPU host's fixed environment may lack them.
        pytest.importorskip(module)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    return tmp_path


class Command:
    """`jaxmoments`, in this process."""

    def __call__(self, line, stdin=None):
        result = CliRunner().invoke(app, line.split(), stdin, catch_exceptions=False)
        assert result.exit_code == 0, result.stderr
        return result

    def json(self, line, stdin=None):
        return json.loads(self(f"{line} --json", stdin).stdout, parse_constant=pytest.fail)

    def error(self, line, stdin=None):
        result = CliRunner().invoke(app, line.split(), stdin, catch_exceptions=False)
        assert result.exit_code != 0
        assert result.stdout == ""
        (message,) = result.stderr.splitlines()
        return message


@pytest.fixture
def run():
    return Command()
