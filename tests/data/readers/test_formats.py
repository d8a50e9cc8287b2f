"""Workbooks, Parquet, surveys, MatrixMarket, NumPy and AnnData files."""

import gzip
import sys
import zipfile

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal

import pyrobic

Y = np.array([[1.0, 0.0, 2.5], [0.0, 3.0, 4.0]])
FRAME = pd.DataFrame(Y, ["ann", "bo"], ["a", "b", "c"])
MARKET = "%%MatrixMarket matrix coordinate real general\n2 3 4\n1 1 1\n1 3 2.5\n2 2 3\n2 3 4\n"


def assert_is_frame(data):
    assert data.to_frame().to_dict() == FRAME.to_dict()


@pytest.fixture
def workbook(tmp_path):
    pytest.importorskip("python_calamine")
    pytest.importorskip("openpyxl")

    def write(**sheets):
        with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
            for name, frame in sheets.items():
                frame.to_excel(book, sheet_name=name, startrow=2, startcol=1, index=frame.shape[1] > 1)
                book.sheets[name]["A1"] = "Spring term" if frame.shape[1] > 1 else None
        return tmp_path / "book.xlsx"

    return write


def test_a_table_is_found_below_a_title_and_beside_notes(workbook):
    notes = pd.DataFrame({"Read me": ["Scores are in the next sheet"]})
    assert_is_frame(pyrobic.read(workbook(notes=notes, scores=FRAME)))


def test_one_of_several_sheets_must_be_chosen(workbook):
    path = workbook(old=FRAME * 2, new=FRAME)
    with pytest.raises(ValueError, match="'old', 'new': choose one, as with sheet='old'"):
        pyrobic.read(path)
    with pytest.raises(ValueError, match="sheet=0 is neither"):
        pyrobic.read(path, sheet=0)
    assert_is_frame(pyrobic.read(path, sheet="new"))
    assert_is_frame(pyrobic.read(path, sheet=2))


def test_numbers_typed_as_text_may_have_decimal_commas(workbook):
    path = workbook(scores=pd.DataFrame([[1.125, "2,5"], [3, 4]], ["ann", "bo"], ["a", "b"]))
    for decimal in (",", None):
        assert_array_equal(pyrobic.read(path, decimal=decimal).to_frame(), [[1.125, 2.5], [3, 4]])


def test_a_sheet_has_blank_rows_error_cells_and_missing_codes(workbook):
    frame = pd.DataFrame([[1.5, -9, "#DIV/0!"], [None] * 3, [0.25, 2, "NA"]], [101, None, 7], [1961, 1962, 1963])
    data = pyrobic.read(workbook(scores=frame.rename_axis("site")), missing=-9)
    assert (data.row_names, data.col_names) == (["101", "7"], ["1961", "1962", "1963"])
    assert_array_equal(data.to_frame(), [[1.5, np.nan, np.nan], [0.25, 2, np.nan]])


FAR = {
    "xlsx": (
        "sheet1.xml",
        b'<dimension ref="A1"/><c r="XFD1"><v>1</v></c>' + b" " * 2**21 + b'<c r="A1048576" t="s"><v>1</v></c>',
    ),
    "xlsb": ("sheet1.bin", b"\x94\x01\x10" + np.array([0, 1048575, 0, 16383], "<u4").tobytes()),
}


@pytest.mark.parametrize("suffix", FAR)
def test_a_sheets_size_is_checked_before_it_is_loaded(tmp_path, monkeypatch, suffix):
    pytest.importorskip("python_calamine")
    monkeypatch.setattr(pd, "ExcelFile", None)
    with zipfile.ZipFile(path := tmp_path / f"book.{suffix}", "w") as book:
        book.writestr(f"xl/worksheets/{FAR[suffix][0]}", FAR[suffix][1])
    with pytest.raises(ValueError, match="row 1,048,576 and column 16,384, past the limit"):
        pyrobic.read(path)
    monkeypatch.setattr("pyrobic.limits.MAX_UNPACKED", 9)
    with pytest.raises(ValueError, match="unpacks to"):
        pyrobic.read(path)


def test_far_cells_that_hold_only_a_format_do_not_count(workbook):
    book = pytest.importorskip("openpyxl").load_workbook(path := workbook(scores=FRAME))
    book.active["XFD9999"].number_format = "0.00"
    book.save(path)
    assert_is_frame(pyrobic.read(path))


def test_parquet_parts_are_read_in_the_order_of_their_numbers(tmp_path):
    pytest.importorskip("pyarrow")
    (tmp_path / "_SUCCESS").touch()
    for number, name in ((2, "ann"), (10, "bo")):
        FRAME.loc[[name]].to_parquet(tmp_path / f"part.{number}.parquet")
    assert pyrobic.read(tmp_path).to_frame().equals(FRAME)
    FRAME.add_prefix("other ").to_parquet(tmp_path / "part.11.parquet")
    with pytest.raises(ValueError, match="different columns"):
        pyrobic.read(tmp_path)


def test_a_partitioned_parquet_table_keeps_its_key(tmp_path):
    pytest.importorskip("pyarrow")
    FRAME.stack().rename_axis(["r", "c"]).reset_index(name="v").to_parquet(tmp_path / "long", partition_cols=["c"])
    assert_is_frame(pyrobic.read(tmp_path / "long", row="r", col="c", value="v", unlisted="zero"))


def test_a_missing_code_is_found_in_single_precision(tmp_path):
    pytest.importorskip("pyarrow")
    FRAME.replace(3, -9.9).astype("float32").to_parquet(tmp_path / "y.parquet")
    assert_array_equal(pyrobic.read(tmp_path / "y.parquet", missing=["-9.9"]).to_frame(), FRAME.replace(3, np.nan))


@pytest.mark.parametrize("suffix", ["sav", "dta"])
def test_a_survey_has_its_labels_in_order_and_its_missing_codes(tmp_path, suffix):
    library, refused = pytest.importorskip("pyreadstat"), 9 if suffix == "sav" else "a"
    scale = {0: "never", 1: "rarely", 2: "often", 3: "always", refused: "refused"}
    answers = {"id": [1, 2, 3, 4, 5], "q1": [0, 2, refused, 1, 8], "q2": [2, 2, 0, 0, 1], "mood": [1, 2, 5, 4, 1]}
    labels = {"q1": scale, "q2": scale, "mood": {1: "low", 5: "high"}}
    codes = {"missing_ranges" if suffix == "sav" else "missing_user_values": {"q1": [refused], "q2": [refused]}}
    write = library.write_sav if suffix == "sav" else library.write_dta
    write(pd.DataFrame(answers), path := tmp_path / f"survey.{suffix}", variable_value_labels=labels, **codes)
    data = pyrobic.read(path, missing=8)
    assert (data.row_names, data.orders) == (list("12345"), (("never", "rarely", "often", "always"),))
    assert data.to_frame().map(lambda cell: "" if pd.isna(cell) else cell).to_dict("list") == {
        "q1": ["never", "often", "", "rarely", ""],
        "q2": ["often", "often", "never", "never", "rarely"],
        "mood": answers["mood"],
    }


@pytest.mark.parametrize("frame", [FRAME, FRAME.reset_index(names="name"), FRAME.astype("Float64")])
def test_parquet_keeps_names_from_an_index_or_a_column(tmp_path, frame):
    pytest.importorskip("pyarrow")
    frame.to_parquet(tmp_path / "table.parquet")
    assert_is_frame(pyrobic.read(tmp_path / "table.parquet"))


def test_parquet_may_be_long(tmp_path):
    pytest.importorskip("pyarrow")
    FRAME.stack().rename_axis(["r", "c"]).to_frame("v").to_parquet(tmp_path / "long.parquet")
    assert_is_frame(pyrobic.read(tmp_path / "long.parquet", row="r", col="c", value="v", unlisted="zero"))


def test_parquet_does_not_fit_student_numbers(tmp_path):
    pytest.importorskip("pyarrow")
    pd.DataFrame({"Matrikel": [71, 72], "a": [1, -9]}).to_parquet(tmp_path / "table.parquet")
    with pytest.raises(ValueError, match="row_names=True"):
        pyrobic.read(tmp_path / "table.parquet")
    data = pyrobic.read(tmp_path / "table.parquet", row_names=True, missing=[-9])
    assert (data.row_names, data.n_observed) == (["71", "72"], 1)


def test_matrix_market_takes_the_names_beside_it(tmp_path, read_text):
    (tmp_path / "row_names.txt").write_text("ann\nbo\n")
    (tmp_path / "col_names.txt").write_text("a\nb\nc\n")
    assert_is_frame(read_text(gzip.compress(MARKET.encode()), "matrix.mtx.gz"))
    assert pyrobic.read(tmp_path, unlisted="missing").n_observed == 4
    (tmp_path / "col_names.txt").write_text("a\nb\n")
    with pytest.raises(ValueError, match=r"col_names\.txt lists 2 names where the matrix needs 3"):
        pyrobic.read(tmp_path)


def test_cell_ranger_output_has_a_row_for_each_cell(tmp_path, read_text):
    (tmp_path / "GSM1_barcodes.tsv").write_text("AAA\nCCC\nGGG\n")
    (tmp_path / "GSM1_genes.tsv").write_text("ENSG1\tTBCE\nENSG2\tTBCE\n")
    data = read_text(MARKET, "GSM1_matrix.mtx")
    assert (data.row_names, data.col_names) == (["AAA", "CCC", "GGG"], ["TBCE (ENSG1)", "TBCE (ENSG2)"])
    assert_array_equal(data.to_frame(), Y.T)


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ("1000000000000 3 4", "past the limit of 100,000,000 rows"),
        ("1000000 1000000 1000000000000", "past the limit of 2,000,000,000"),
        ("1000000 1000000 1000000000", "far more than the file can hold"),
        ("2 3 5", "cannot be read as MatrixMarket"),
        ("2 2 4", "cannot be read as MatrixMarket"),
    ],
)
def test_a_wrong_matrix_market_header_is_refused(read_text, sizes, message):
    with pytest.raises(ValueError, match=message):
        read_text(MARKET.replace("2 3 4\n1", f"{sizes}\n1"), "matrix.mtx")


def test_repeated_entries_are_added_only_on_request(read_text):
    text = MARKET.replace("2 2 3", "1 3 3")
    with pytest.raises(ValueError, match=r"entry \(1, 3\) is repeated"):
        read_text(text, "matrix.mtx")
    assert read_text(text, "matrix.mtx", combine="sum").to_frame().iat[0, 2] == 5.5


def test_numpy_and_scipy_files(tmp_path):
    np.save(tmp_path / "y.npy", Y)
    np.savez(tmp_path / "one.npz", y=Y, labels=[0, 1])
    np.savez(tmp_path / "two.npz", y=Y, t=Y + 1)
    sp.save_npz(tmp_path / "sparse.npz", sp.csc_array(Y))
    for name, layer in (("y.npy", None), ("one.npz", None), ("two.npz", "y"), ("sparse.npz", None)):
        assert_array_equal(pyrobic.read(tmp_path / name, layer=layer).to_frame(), Y)
    with pytest.raises(ValueError, match="'y', 't': choose one, as with layer='y'"):
        pyrobic.read(tmp_path / "two.npz")


def test_numpy_files_are_checked_before_they_are_trusted(tmp_path):
    with (tmp_path / "huge.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f8", "fortran_order": False, "shape": (10**6, 10**6)})
    np.save(tmp_path / "objects.npy", Y.astype(object))
    np.savez(tmp_path / "outside.npz", format="csr", shape=[1, 2], data=[1.0], indices=[7], indptr=[0, 1])
    for name, message in {"huge.npy": "past the limit", "objects.npy": "pickle", "outside.npz": "indices"}.items():
        with pytest.raises(ValueError, match=message):
            pyrobic.read(tmp_path / name)


def test_h5ad_offers_its_layers(tmp_path):
    cells = pytest.importorskip("anndata").AnnData(FRAME, layers={"counts": sp.csr_matrix(2 * Y)})
    cells.raw = cells.copy()
    cells[:, :2].copy().write_h5ad(tmp_path / "cells.h5ad")
    assert_array_equal(pyrobic.read(tmp_path / "cells.h5ad").to_frame(), Y[:, :2])
    assert_array_equal(pyrobic.read(tmp_path / "cells.h5ad", layer="counts").to_frame(), 2 * Y[:, :2])
    assert_is_frame(pyrobic.read(tmp_path / "cells.h5ad", layer="raw"))
    with pytest.raises(ValueError, match="'X', 'raw', 'counts'"):
        pyrobic.read(tmp_path / "cells.h5ad", layer="spliced")


EXTRAS = [
    ("xlsx", "python_calamine", "excel"),
    ("parquet", "pyarrow.dataset", "parquet"),
    ("sav", "pyreadstat", "surveys"),
    ("h5", "h5py", "biology"),
    ("h5ad", "anndata", "anndata"),
]


@pytest.mark.parametrize(("suffix", "module", "extra"), EXTRAS)
def test_a_missing_extra_is_named(read_text, monkeypatch, suffix, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=rf"pip install 'pyrobic\[{extra}\]'"):
        read_text("", f"file.{suffix}")


@pytest.mark.parametrize(
    ("suffix", "module"),
    [(suffix, module) for suffix, module, _ in EXTRAS] + [(s, "scipy") for s in ("mtx", "npy", "npz")],
)
def test_a_file_of_another_format_is_refused(read_text, suffix, module):
    pytest.importorskip(module)
    with pytest.raises(ValueError, match=f"file.{suffix}: it cannot be read as"):
        read_text("name,a\nann,1\n", f"file.{suffix}")
