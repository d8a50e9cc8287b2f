"""``pyrobic.read`` itself: exposure files, its arguments, and real files."""

import os

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pyrobic
from tests.helpers import classic3, real, shared

COUNTS = "name,a,b\nann,1,2\nbo,3,4\ncy,5,6\n"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("name;b;a\ncy;6;5\nbo;4;3\nann;2;1,5\ndi;9;9\n", [[1.5, 2], [3, 4], [5, 6]]),
        ("name,hours\ncy,3\nann,1\nbo,2\n", [[1, 1], [2, 2], [3, 3]]),
        ("name,hours\nb,2\na,1\n", [[1, 2]] * 3),
    ],
)
def test_an_exposure_file_is_matched_by_name(tmp_path, read_text, text, expected):
    (tmp_path / "exposure.csv").write_text(text)
    data = read_text(COUNTS, exposure=tmp_path / "exposure.csv")
    assert_array_equal(data.exposure_at(*data.grid()), expected)


@pytest.mark.parametrize("text", ["name,a,b\nann,1,2\nbo,3,4\ndi,5,6\n", "name,hours\nann,1\nbo,2\ndi,3\n"])
def test_an_exposure_file_must_cover_the_data(tmp_path, read_text, text):
    (tmp_path / "exposure.csv").write_text(text)
    with pytest.raises(ValueError, match=r"exposure\.csv: exposure has no row named 'cy'"):
        read_text(COUNTS, exposure=tmp_path / "exposure.csv")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sheet": "first"}, "sheet= does not apply"),
        ({"unlisted": "zero"}, "unlisted= does not apply to a wide table"),
        ({"header": 0}, "header must be True, False or None"),
        ({"decimal": ";"}, "decimal must be"),
        ({"separator": ""}, "one or more characters"),
        ({"skip_rows": -1}, "skip_rows must be"),
        ({"encoding": "klingon"}, "not a known encoding"),
        ({"drop_rows": ["di"]}, "'di' is not the name of a row"),
        ({"drop_cols": ["z"]}, "'z' is not a column"),
    ],
)
def test_bad_arguments_are_named(read_text, options, message):
    with pytest.raises(ValueError, match=message):
        read_text(COUNTS, **options)


def test_paths_that_hold_no_matrix(tmp_path, read_text):
    with pytest.raises(FileNotFoundError, match="no such file"):
        pyrobic.read(tmp_path / "absent.csv")
    with pytest.raises(ValueError, match="a folder must hold one MatrixMarket file"):
        pyrobic.read(tmp_path)
    with pytest.raises(ValueError, match=r"\.rds files are not read"):
        read_text("", "table.rds")


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="this system has no named pipes")
def test_a_pipe_is_refused(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(ValueError, match="a pipe cannot be read twice"):
        pyrobic.read(tmp_path / "pipe")


@pytest.mark.parametrize(
    "name",
    "bfi ew_male_mortality fraction_subtraction fungus_tree house_votes84 memmott1999 srbct timss2011_aut".split(),  # noqa: SIM905
)
def test_real_matrices_need_no_option(name):
    data, expected = pyrobic.read(shared(name, "matrix.csv")), real(name)
    assert (data.row_names, data.col_names) == (list(map(str, expected.index)), list(expected.columns))
    assert_array_equal(data.to_frame(), expected)


def test_classic3_comes_with_its_names():
    data = pyrobic.read(shared("classic3", "matrix.mtx.gz"))
    assert (data.row_names[0], data.col_names[0]) == ("doc1", "contribution")
    assert (data.cells.matrix != classic3()).nnz == 0


def test_rs_wide_and_long_files_agree():
    wide = pyrobic.read(shared("as_published", "small1976.csv")).to_frame()
    columns = {"row": "Plant", "col": "Pollinator", "value": "edge.weight"}
    long = pyrobic.read(shared("as_published", "small1976long.csv"), **columns, unlisted="zero").to_frame()
    assert wide.shape == long.shape == (13, 34)
    for axis in (0, 1):
        assert_array_equal(np.sort(wide.sum(axis=axis)), np.sort(long.sum(axis=axis)))


@pytest.mark.parametrize(
    ("name", "module", "options", "shape"),
    [
        ("10x_v3", "scipy", {}, (1107, 507)),
        ("10x_pbmc68k_reduced.h5ad", "anndata", {}, (700, 765)),
        ("10x_pbmc68k_reduced.h5ad", "anndata", {"layer": "raw"}, (700, 765)),
        ("datasets.xlsx", "python_calamine", {"sheet": "mtcars"}, (32, 11)),
    ],
)
def test_published_files(name, module, options, shape):
    pytest.importorskip(module)
    assert pyrobic.read(shared("as_published", name), **options).shape == shape


@pytest.mark.parametrize("options", [{}, {"row_names": False}, {"row_names": True}])
def test_penguins_are_not_a_matrix(options):
    with pytest.raises(ValueError, match="not a matrix"):
        pyrobic.read(shared("as_published", "penguins.csv"), **options)


def test_fractional_counts_have_a_next_step(read_text):
    text = "gene,a,b\nx,1.4,2.6\ny,0.2,7.7\n"
    with pytest.raises(ValueError, match="rounded=True") as caught:
        pyrobic.fit(read_text(text), "poisson", (1, 1))
    fit = pyrobic.fit(read_text(text, **caught.value.steps[0].arguments), "poisson", (1, 1), prior=None)
    assert fit.theta[0, 0] == pytest.approx((1 + 3 + 0 + 8) / 4)


def test_an_error_in_an_exposure_file_offers_no_argument_that_would_miss_it(tmp_path, read_text):
    (tmp_path / "hours.csv").write_text("name,hours,note\nann,1,x\nbo,2,y\ncy,3,z\n")
    with pytest.raises(ValueError, match=r"hours\.csv: .*nothing else") as caught:
        read_text(COUNTS, exposure=tmp_path / "hours.csv")
    assert [step.arguments for step in caught.value.steps] == [{}]
