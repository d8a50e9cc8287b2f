"""What the commands write is the same on every system."""

import io
import os
import shlex
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pyrobic
from pyrobic.cli.main import main
from pyrobic.cli.outputs import staged, with_names, write_table

ROWS = [f"{name}{number}" for number in range(10) for name in ("Łukasz", "李")]


def redirected(command):
    """The status and the bytes of both streams, which are set up as Windows does for a pipe."""
    out, err = (io.TextIOWrapper(io.BytesIO(), "cp1252", newline="\r\n", write_through=True) for _ in range(2))
    with redirect_stdout(out), redirect_stderr(err):
        status = main(shlex.split(command))
    return status, out.buffer.getvalue(), err.buffer.getvalue()


@pytest.fixture
def table(tmp_path, monkeypatch, no_picture):
    monkeypatch.chdir(tmp_path)
    cells = [["да", "да", "нет", "нет"], ["нет", "нет", "да", "да"]] * 10
    pd.DataFrame(cells, pd.Index(ROWS, name="name"), list("甲乙丙丁")).to_csv("表.csv")


FIT = "fit 表.csv --family categorical --classes 2x2 --no-report --out 果"


def test_csv_on_standard_output_has_the_bytes_of_the_file(table):
    assert redirected(FIT)[0] == 0
    assert redirected("predict 果 --new-rows 表.csv --out file.csv") == (0, b"", b"")
    assert redirected("predict 果 --new-rows 表.csv") == (0, Path("file.csv").read_bytes(), b"")
    assert list(pd.read_csv("file.csv", encoding="utf-8")["name"]) == ROWS


@pytest.mark.parametrize(
    ("command", "status", "words"),
    [
        (FIT, 0, "нет"),
        ("simulate --out 果.csv", 0, "Wrote 果.csv"),
        ("fit 无.csv --family poisson", 1, "无.csv"),
        ("fit 表.csv --family 无", 2, "无"),
    ],
)
def test_messages_keep_every_name(table, command, status, words):
    found, out, err = redirected(command)
    assert found == status
    assert words in (err if status else out).decode("utf-8")


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the names of files are text")
def test_a_file_name_that_is_not_text_is_escaped(table):
    status, out, _ = redirected("simulate --out " + os.fsdecode(b"\xff.csv"))
    assert status == 0
    assert rb"Wrote \udcff.csv" in out


def test_results_are_staged_in_a_folder_with_ordinary_permissions(tmp_path):
    """On Windows a file takes its permissions from the folder that it is made in, and keeps them when it moves."""
    previous = os.umask(0o002)
    try:
        (tmp_path / "plain").mkdir()
        with staged(tmp_path, [], overwrite=False) as scratch:
            assert (scratch.parent, scratch.stat().st_mode) == (tmp_path, (tmp_path / "plain").stat().st_mode)
    finally:
        os.umask(previous)
    assert os.listdir(tmp_path) == ["plain"]


NAMES = st.lists(
    st.sampled_from(["ann", "7", "907", "0", "=1+1", "-a", "'+b", "NA", "#x", "a,b", "x"]), min_size=1, max_size=6
)
CELLS = [st.floats(-1e9, 1e9), st.integers(0, 3), st.sampled_from(["x", "+", "-", "ann"])]


@given(rows=NAMES, cols=NAMES, cells=st.sampled_from(CELLS), data=st.data())
def test_a_matrix_that_is_written_reads_back_the_same(tmp_path, rows, cols, cells, data):
    frame = pd.DataFrame([[data.draw(cells) for _ in cols] for _ in rows], rows, cols)
    write_table(with_names(frame), tmp_path / "y.csv")
    found = pyrobic.read(tmp_path / "y.csv")
    assert (found.row_names, found.col_names) == (rows, cols)
    assert found.to_frame().to_numpy().tolist() == frame.to_numpy().tolist()


def test_the_classes_that_are_written_can_be_read(example):
    written = pd.read_csv(path := example / "pyrobic-results" / "rows.csv", index_col=0, float_precision="round_trip")
    assert pyrobic.read(path).to_frame().to_dict() == written.to_dict()
