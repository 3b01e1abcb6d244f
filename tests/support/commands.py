"""The command, run in this process."""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from daskpca.cli import main


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(line, *more):
    result = CliRunner().invoke(main, [*line.split(), *map(str, more)], prog_name="daskpca")
    assert result.exit_code == 0, result.output
    return result


def fitted(line):
    """What ``daskpca fit`` prints as JSON. The result is out.zarr."""
    return json.loads(run(f"fit {line} out.zarr --overwrite --json").stdout)


def refusal(line, *more, status=1):
    """The one line that the command fails with, having changed nothing on disk."""
    before = files()
    result = CliRunner().invoke(main, [*line.split(), *map(str, more)], prog_name="daskpca")
    assert (result.exit_code, result.stdout) == (status, "")
    (message,) = result.stderr.splitlines()
    assert files() == before
    return message


def files():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}
