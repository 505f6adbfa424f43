"""Fixtures for all tests: an isolated directory and cache, test data and a CLI invoker."""

import os
import shlex
from pathlib import Path

import pytest
from click.testing import CliRunner

from segviz.cli import main
from segviz.demo.file_writer import write_demo_files

os.environ["QT_QPA_PLATFORM"] = "offscreen"


@pytest.fixture(autouse=True)
def _temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True, scope="session")
def _disabled_session_cache():
    """Disable the cache for module and session fixtures, to protect the user's cache."""
    with pytest.MonkeyPatch.context() as session_monkeypatch:
        session_monkeypatch.setenv("SEGVIZ_CACHE", "off")
        session_monkeypatch.delenv("SEGVIZ_CACHE_GB", raising=False)
        yield


@pytest.fixture(autouse=True)
def _isolated_cache_directory(tmp_path, monkeypatch):
    """Give each test a cache outside its working directory, whose files many tests list."""
    monkeypatch.setenv("SEGVIZ_CACHE", str(tmp_path.parent / "caches" / tmp_path.name))


@pytest.fixture(scope="session")
def public_data_directory():
    if "SEGVIZ_TEST_DATA" not in os.environ:
        pytest.skip("set SEGVIZ_TEST_DATA to the directory of the public test data")
    return Path(os.environ["SEGVIZ_TEST_DATA"])


@pytest.fixture(scope="session")
def demo_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("demo")
    write_demo_files(directory)
    return directory


class CliInvoker:
    """Runs a `segviz` command line in process, and asserts its exit status.

    Any exception other than `SystemExit` fails the test.
    """

    def __call__(self, command_line, status=0):
        cli_result = CliRunner().invoke(main, shlex.split(command_line), catch_exceptions=False)
        assert cli_result.exit_code == status, cli_result.output
        return cli_result

    def capture_error(self, command_line):
        """Run a command that must exit with status 1, and return its one-line error message."""
        cli_result = self(command_line, status=1)
        assert not cli_result.stdout
        (message,) = cli_result.stderr.splitlines()
        return message

    def run_score(self, command_line):
        """Run `segviz score` with these arguments, and return the results."""
        import segviz

        self(f"score {command_line} --out scored.json")
        return segviz.load_results("scored.json")


@pytest.fixture
def cli():
    return CliInvoker()
