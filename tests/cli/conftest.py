import io
import shlex
from contextlib import chdir, redirect_stderr, redirect_stdout
from typing import NamedTuple

import pandas as pd
import pytest

from pyrobic.cli.main import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def table(self):
        assert self.status == 0, self.err
        return pd.read_csv(io.StringIO(self.out))


def _run(command):
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        status = main(shlex.split(command))
    return Outcome(status, out.getvalue(), err.getvalue())


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Run a command line in an empty folder."""
    monkeypatch.chdir(tmp_path)
    return _run


@pytest.fixture
def no_picture(monkeypatch):
    """The heatmap takes most of the time of a small fit."""
    monkeypatch.setattr("pyrobic.plots.report.write_heatmap", lambda fit, path: None)


@pytest.fixture(scope="session")
def example(tmp_path_factory):
    """A folder in which the quick start has run."""
    folder = tmp_path_factory.mktemp("example")
    with chdir(folder):
        suggested = _run("simulate --truth --observed-rate 0.9").out.split("pyrobic ")[-1]
        outcome = _run(suggested)
    assert outcome.status == 0, outcome.err
    return folder
