"""Wide tables of text: the forms that people save, and those that must be refused."""

import bz2
import csv
import gzip
import lzma
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from numpy.testing import assert_allclose, assert_array_equal

import pyrobic
from pyrobic.errors import InputError

NAN = np.nan
CLEAN = "name,a,b,c\nAnn Lee,1.5,0,1200\nBjörn,2.25,,3\nCy,0.5,7,-4\n"
VALUES = [[1.5, 0, 1200], [2.25, NAN, 3], [0.5, 7, -4]]
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")

SAME = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "Windows line ends": CLEAN.replace("\n", "\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "tabs": CLEAN.replace(",", "\t"),
    "double colons": CLEAN.replace(",", "::"),
    "comments": '# made by hand, 5" wide\n% second\n' + CLEAN.replace("\nCy", "\n# checked\nCy") + "# end\n",
    "bars": CLEAN.replace(",", "|"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": EUROPEAN,
    "decimal commas and tabs": EUROPEAN.replace(";", "\t"),
    "decimal commas in quotes": 'name,a,b,c\nAnn Lee,"1,5",0,1200\nBjörn,"2,25",,3\nCy,"0,5",7,-4\n',
    "thousands points": EUROPEAN.replace("1200", "1.200"),
    "thousands commas": CLEAN.replace("1200", '"1,200"'),
    "thousands spaces": EUROPEAN.replace("1200", "1\N{NO-BREAK SPACE}200"),
    "spaces around fields": CLEAN.replace(",", " , "),
    "typographic minus": CLEAN.replace("-4", "\N{MINUS SIGN}4"),
    "separate accents": CLEAN.replace("ö", "o\N{COMBINING DIAERESIS}"),
    "title": "Scores, spring term\n\n" + CLEAN,
    "padded title": "Scores,,,\n,,,\nExported,2024,,\n" + CLEAN,
    "title one field short": "Scores, spring, 2024\n" + CLEAN,
    "title above semicolons": "Scores, spring\n" + EUROPEAN,
    "Excel's sep line": "sep=;\n" + EUROPEAN,
    "blank rows": "\n" + CLEAN.replace("\nCy", "\n\n,,,\n   \nCy") + ",,,\n\n",
    "separator after every row": CLEAN.replace("\n", ",\n"),
    "separator after data only": CLEAN.replace("\n", ",\n").replace("c,", "c"),
    "separator after header only": CLEAN.replace("c\n", "c,\n"),
    "empty first column": "".join("," + line for line in CLEAN.splitlines(True)),
    "empty corner": CLEAN.removeprefix("name"),
    "write.csv": '"","a","b","c"\n"Ann Lee",1.5,0,1200\n"Björn",2.25,NA,3\n"Cy",0.5,7,-4\n',
    "write.table": '"a" "b" "c"\n"Ann Lee" 1.5 0 1200\n"Björn" 2.25 NA 3\n"Cy" 0.5 7 -4\n',
    "write.table with tabs": CLEAN.removeprefix("name,").replace(",", "\t"),
    "aligned columns": '   a     b   c\n"Ann Lee" 1.5   0 1200\n  Björn  2.25  NA    3 \n  Cy  0.5   7   -4\n',
    **{
        f"missing as {word}": CLEAN.replace(",,", f",{word},")
        for word in ("NA", "n/a", "NaN", "None", "?", ".", "#N/A")
    },
}


@pytest.mark.parametrize("form", SAME)
def test_every_form_gives_the_clean_result(read_text, form):
    data = read_text(SAME[form])
    assert (data.row_names, data.col_names) == (["Ann Lee", "Björn", "Cy"], ["a", "b", "c"])
    assert_array_equal(data.to_frame(), VALUES)


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_compressed_files_are_read_and_truncated_ones_refused(read_text, suffix, module):
    packed = module.compress(CLEAN.encode())
    assert_array_equal(read_text(packed, f"table.csv.{suffix}").to_frame(), VALUES)
    with pytest.raises(ValueError, match="cannot be read"):
        read_text(packed[:-12], f"table.csv.{suffix}")


def test_a_zip_must_hold_one_file(tmp_path):
    with zipfile.ZipFile(tmp_path / "table.zip", "w") as archive:
        archive.writestr("table.csv", CLEAN)
    assert_array_equal(pyrobic.read(tmp_path / "table.zip").to_frame(), VALUES)
    with zipfile.ZipFile(tmp_path / "table.zip", "a") as archive:
        archive.writestr("other.csv", CLEAN)
    with pytest.raises(ValueError, match="holds 2 files"):
        pyrobic.read(tmp_path / "table.zip")


@pytest.mark.parametrize(
    ("text", "rows", "cols"),
    [
        ("name,1961,1962\n0,5,6\n1,7,8\n", ["0", "1"], ["1961", "1962"]),
        ("Alter,x,y\nzehn,5,6\nelf,7,8\n", ["zehn", "elf"], ["x", "y"]),
        ("age,1961,1962\n20,5,6\n21,7,8\n", ["20", "21"], ["1961", "1962"]),
        ("Alter,1961,1962\n20,5,6\n21,7,8\n", ["20", "21"], ["1961", "1962"]),
        ("student_id,q1,q2\n007,5,6\n012,7,8\n", ["007", "012"], ["q1", "q2"]),
        (",0,1\n0,5,6\n1,7,8\n", ["0", "1"], ["0", "1"]),
        ("name,x,y\nNA,5,6\nnull,7,8\n", ["NA", "null"], ["x", "y"]),
        ('name,x,y\n"a,\nb",5,6\n"5"" nail",7,8\n', ["a,\nb", '5" nail'], ["x", "y"]),
        ("taxon,x,y\nk_A;p_B;c_C,5,6\nk_A;p_B;c_D,7,8\n", ["k_A;p_B;c_C", "k_A;p_B;c_D"], ["x", "y"]),
        ("q1,q2\n5,6\n7,8\n", [0, 1], ["q1", "q2"]),
    ],
)
def test_names_stay_as_they_are_written(read_text, text, rows, cols):
    data = read_text(text)
    assert (data.row_names, data.col_names) == (rows, cols)
    assert_array_equal(data.to_frame(), [[5, 6], [7, 8]])


@pytest.mark.parametrize(
    ("text", "shape"),
    [
        ("0,1,1,0\n1,1,0,0\n0,0,1,1\n", (3, 4)),
        ("0.5 1.5 -0.2 0.1\n1.5 0.1 0.3 2.5\n0.2 0.7 1.1 0.4\n", (3, 4)),
        ("r1,0,1,1\nr2,1,1,0\nr3,0,0,1\n", (3, 3)),
        ("r1,0,0,NA\nr2,1,0,NA\n", (2, 3)),
        ("r1,0,0,\nr2,1,0,\n", (2, 2)),
        ("name,a,b,c\n,\nr1,1,2,3\nr2,4,5,6\n", (2, 3)),
        ("yes,no,no\nno,no,yes\nyes,yes,no\n", (3, 3)),
        ("height,weight\n1.7,60.5\n1.5,55\n1.8,80\n", (3, 2)),
        ("tax,guns,aid\n1,0,1\n0,0,1\n1,1,0\n", (3, 3)),
        ("tax,guns,aid\nTRUE,FALSE,TRUE\nFALSE,FALSE,TRUE\n", (2, 3)),
        ("Country,1961,1962,1963\nChad,5,6,7\nPeru,7,8,9\n", (2, 3)),
        ("name,a\nr1,1\nr2,0\n", (2, 1)),
        ("score\n1\n0\n", (2, 1)),
        ("name,a,b,c\nr1,,,\nr2,,,1\nr3,0,,\n", (3, 3)),
        ("q1,q2\n1,0\n,\n0,1\n,\n", (3, 2)),
    ],
)
def test_plain_cases_need_no_option(read_text, text, shape):
    assert read_text(text).shape == shape


AMBIGUOUS = [
    ("Matrikel,x,y\n1001,1,0\n1002,0,1\n", "row_names=True", {"row_names": True}, [[1, 0], [0, 1]]),
    ("Alter,x,y\n12,12,3\n12,15,20\n13,1,0\n", "row_names=True", {"row_names": True}, [[12, 3], [15, 20], [1, 0]]),
    ("oak,elm\n31,2\n4,5\n", "row_names=False", {"row_names": False}, [[31, 2], [4, 5]]),
    ("age,x,y\n12,1,0\n12,0,1\n", "row_names=True", {"row_names": True}, [[1, 0], [0, 1]]),
    ("name,x,y\nann,1,0\nann,0,1\n", "'ann' is repeated", {"row_names": True}, [[1, 0], [0, 1]]),
    ("ann,3,5\nbo,4,1\n", "header=False", {"header": False}, [[3, 5], [4, 1]]),
    ("0,1,2\n4,1,7\n2,2,9\n", "header=True", {"header": True}, [[4, 1, 7], [2, 2, 9]]),
    ("s1,,,1\ns2,1,0,2\ns3,0,1,1\n", "header=False", {"header": False}, [[NAN, NAN, 1], [1, 0, 2], [0, 1, 1]]),
    ("Dose\nDrug,10,20\nx,1,2\ny,3,4\n", "skip_rows=", {"skip_rows": 1, "header": True}, [[1, 2], [3, 4]]),
    ('"","id","x","y"\n"1",71,1,0\n"2",72,0,1\n', "name_col='id'", {"name_col": "id"}, [[1, 0], [0, 1]]),
    ("q1,q2,name\n1,0,ann\n0,1,bo\n", "name_col=", {"name_col": "name"}, [[1, 0], [0, 1]]),
    ("name,sex,x\nann,F,1.5\nbo,M,2\n", "not a matrix.*'sex'", {"drop_cols": "sex"}, [[1.5], [2]]),
    ("name;x;y\na;1,200;3\nb;4;5\n", "decimal=','", {"decimal": ","}, [[1.2, 3], [4, 5]]),
    ("name;x;y\na;1.200;3\nb;4;5\n", "decimal=','", {"decimal": ","}, [[1200, 3], [4, 5]]),
    ('name,x,y\na,"1,200",3\nb,4,5\n', "decimal='.'", {"decimal": "."}, [[1200, 3], [4, 5]]),
    ("name,x,y\na,-,3\nb,4,5\n", "row 'a', column 'x' holds the text '-'", {"missing": ["-"]}, [[NAN, 3], [4, 5]]),
    ("name,x,y\nunit,cm,kg\na,1,3\nb,4,5\n", "drop_rows=", {"drop_rows": ["unit"]}, [[1, 3], [4, 5]]),
    ("name,x,y\na,1,3\nb,4,5\nTotal,5,8\n", "drop_rows='Total'", {"drop_rows": "Total"}, [[1, 3], [4, 5]]),
    ("name,x,y,Sum\na,1,3,4\nb,4,5,9\n", "drop_cols='Sum'", {"drop_cols": "Sum"}, [[1, 3], [4, 5]]),
    ("name,x,y\na,1,3\nb,4,5\n,5,8\n", "row 3 .* no name", {"drop_rows": [""]}, [[1, 3], [4, 5]]),
    ("x,y\nann,1,\nbo,0,\n", "one field short", {"name_col": "x"}, [[1], [0]]),
    ("x,y\nann,1,\nbo,0,\n", "one field short", {"name_col": ""}, [[1, NAN], [0, NAN]]),
    ("name,,y,z\na,1,3,0\nb,4,5,1\n", "no name", {"drop_cols": ""}, [[3, 0], [5, 1]]),
    ("q1,q2\n1,3\n4,5\n5,8\n", "sums or means", {"drop_rows": "3"}, [[1, 3], [4, 5]]),
    ("name,x,y\na,1,3\nb,4,5\nc,5,8\n", "sums or means", {"keep_all": True}, [[1, 3], [4, 5], [5, 8]]),
    ("name,x,y\nz,5,8\na,1,3\nb,4,5\n", "sums or means", {"drop_rows": "z"}, [[1, 3], [4, 5]]),
    ("name,x,y\na,1,3\nb,4,6\nz,2.5,4.5\n", "sums or means", {"drop_rows": "z"}, [[1, 3], [4, 6]]),
    ("name,x,y\nz,88,41\na,1,3\nb,4,0\n", "far larger", {"drop_rows": "z"}, [[1, 3], [4, 0]]),
    ("name,z,x,y\na,3585,30,3\nb,1994,5,23\n", "far larger", {"drop_cols": "z"}, [[30, 3], [5, 23]]),
    (
        "n\tx\ty\na\t1.200\t3\nb\t4\t2.500\nc\t3.100\t6\nd\t7\t8\n",
        "thousands",
        {"decimal": ","},
        [[1200, 3], [4, 2500], [3100, 6], [7, 8]],
    ),
    ("name,x\né,1\nb,2\n".encode("cp1252"), "encoding='cp1252'", {"encoding": "cp1252"}, [[1], [2]]),
    ("name\tx\na\t1\nb\t2\n".encode("utf-16"), "encoding='utf-16'", {"encoding": "utf-16"}, [[1], [2]]),
]


@pytest.mark.parametrize(("text", "message", "options", "values"), AMBIGUOUS)
def test_doubt_is_an_error_that_the_named_option_settles(read_text, text, message, options, values):
    with pytest.raises(InputError, match=message) as caught:
        read_text(text)
    offered = [
        {name: np.ravel(value).tolist() for name, value in step.arguments.items()} for step in caught.value.steps
    ]
    wanted = {name: np.ravel(value).tolist() for name, value in options.items()}
    assert any(one.keys() == wanted.keys() and all(one[k] in (wanted[k], [...]) for k in one) for one in offered)
    assert_array_equal(read_text(text, **options).to_frame(), values)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no data"),
        ("name,a,b\n", "no rows of data"),
        (CLEAN + "Di,1\n", "line 5 .* has 2 fields where the table has 4"),
        (CLEAN + "Di,1,2,3,4\n", "line 5 .* has 5 fields where the table has 4"),
        (CLEAN + '"Di,1,2,3\nEd,1,2,3\n', "line 5"),
        (CLEAN.replace("a,b,c", "a,,c"), "column 3 has values but no name"),
        (CLEAN.replace("2.25", '"2,25"'), "'2,25', which is not written like the other numbers"),
        ("user,item,rating\n1,1,5\n1,2,3\n2,1,4\n", "row='user', col='item', value='rating'"),
        ('"","user","item","rating"\n"1",1,1,5\n"2",1,2,3\n"3",2,1,4\n', "row='user', col='item', value='rating'"),
        ("plant,visitor,n\nrose,bee,5\nrose,fly,3\n", "row='plant', col='visitor', value='n'"),
    ],
)
def test_bad_tables_are_refused_with_the_cause(read_text, text, message):
    with pytest.raises(ValueError, match=f"table.csv: .*{message}"):
        read_text(text)


@pytest.mark.parametrize("numbers", [[1, 2, 3, 4, 5], [907, 512, 733, 648, 129]])
@pytest.mark.parametrize(("header", "row"), [("V1,V2,V3", "{0},3,9"), ("name,Matrikel,x", "s{0},{0},9")])
def test_serial_numbers_are_not_fitted_whatever_their_label(read_text, numbers, header, row):
    with pytest.raises(ValueError, match=r"row_names=True|name_col='(V1|Matrikel)'"):
        read_text("\n".join([header, *map(row.format, numbers)]))


def test_a_title_one_field_short_is_not_rs_header_above_text(read_text):
    data = read_text("Survey, 2024\nname,a,b\nann,low,high\nbo,high,high\n")
    assert (data.row_names, data.col_names) == (["ann", "bo"], ["a", "b"])


def test_a_short_row_far_below_the_head_is_found(read_text):
    rows = [f"r{at},1,0,1\n" for at in range(500)]
    rows[400] = "r400,1,0\n"
    with pytest.raises(ValueError, match="line 402"):
        read_text("name,a,b,c\n" + "".join(rows))


def test_a_short_header_is_rs_if_the_last_column_fills_far_below(read_text):
    data = read_text("a,b\n" + "".join(f"r{at},1,\n" for at in range(300)) + "last,0,1\n")
    assert (data.col_names, data.n_observed) == (["a", "b"], 302)


def test_answers_are_read_in_any_letter_case(read_text):
    data = read_text("name,a,b,c\nr1,Yes,NO,yes\nr2,no, YES ,?\n")
    assert [level.lower() for level in data.levels] == ["no", "yes"]
    assert_array_equal(data.cells.array, [[1, 0, 1], [0, 1, NAN]])
    assert_array_equal(read_text("name,a,b\nr1,TRUE,tRUe\nr2,False,NA\n").to_frame(), [[1, 1], [0, NAN]])


def test_answers_may_stand_beside_zeros_and_ones(read_text):
    fit = pyrobic.fit(read_text("name,a,b\nr1,yes,1\nr2,No,1\n"), "bernoulli", (1, 1), prior=None)
    assert_allclose(fit.theta, [[0.75]])


def test_levels_keep_their_case_and_none_is_one_of_them(read_text):
    data = read_text("name,a,b\nr1,AA,Aa\nr2,None,NA\n")
    assert (data.levels, data.n_observed) == (["AA", "Aa", "None"], 3)


def test_text_among_numbers_is_a_level_on_request(read_text):
    data = read_text("name,a,b\nr1,1,3+\nr2,2,1\n", text_levels=True)
    assert data.to_frame().to_numpy().tolist() == [[1, "3+"], [2, 1]]


def test_a_number_can_mean_missing(read_text):
    data = read_text("name,a,b\nr1,-99,1.5\nr2,2,-99.0\n", missing="-99")
    assert_array_equal(data.to_frame(), [[NAN, 1.5], [2, NAN]])


def test_transpose_swaps_names_too(read_text):
    data = read_text(CLEAN, transpose=True)
    assert data.row_names == ["a", "b", "c"]
    assert_array_equal(data.to_frame().T, VALUES)


def test_limits_are_checked_before_parsing(read_text, monkeypatch):
    monkeypatch.setattr(pd, "read_csv", None)
    monkeypatch.setattr("pyrobic.limits.MAX_STORED", 10)
    with pytest.raises(ValueError, match="past the limit of 10"):
        read_text(CLEAN)
    monkeypatch.setattr("pyrobic.data.readers.delimited.MAX_LINE_LENGTH", 15)
    with pytest.raises(ValueError, match="longer than the limit of 15"):
        read_text("1," * 200_000)


@given(
    values=arrays(float, array_shapes(min_dims=2, max_dims=2, min_side=2), elements=st.sampled_from([0, 1, 2.5, NAN])),
    names=st.sampled_from([None, "r{}", "{}", "a, b; c {}"]),
    dialect=st.sampled_from([{}, {"sep": "\t"}, {"sep": ";", "decimal": ","}, {"quoting": csv.QUOTE_ALL}]),
)
def test_whatever_pandas_writes_comes_back(tmp_path, values, names, dialect):
    frame = pd.DataFrame(values, names and [names.format(at) for at in range(len(values))])
    frame.to_csv(tmp_path / "frame.csv", **dialect)
    data = pyrobic.read(tmp_path / "frame.csv")
    assert data.row_names == list(map(str, frame.index))
    assert_array_equal(data.to_frame(), values)


@given(arrays(int, array_shapes(min_dims=2, max_dims=2, min_side=2), elements=st.integers(0, 9)))
def test_a_bare_matrix_is_read_whole_or_refused(tmp_path, values):
    np.savetxt(tmp_path / "bare.csv", values, fmt="%d", delimiter=",")
    try:
        data = pyrobic.read(tmp_path / "bare.csv")
    except ValueError:
        data = pyrobic.read(tmp_path / "bare.csv", header=False, row_names=False)
    assert_array_equal(data.to_frame(), values)


@pytest.mark.parametrize("label", ["age", "id", "name", "Alter", "zzz"])
def test_no_label_decides_what_a_column_is(read_text, label):
    def table(firsts):
        return f"{label},height,mass\n" + "".join(f"{x},{1.5 + at / 50},{70 - at % 3}\n" for at, x in enumerate(firsts))

    with pytest.raises(InputError, match="may hold row names or data"):
        read_text(table([34, 51, 28, 45, 39]))
    assert read_text(table([34, 51, 28, 45, 39]), row_names=False).col_names == [label, "height", "mass"]
    for serial in ([1, 2, 3, 4, 5], [103, 101, 102, 105, 104], [61617, 61618, 61620, 61621, 61630]):
        assert read_text(table(serial)).row_names == list(map(str, serial))


@pytest.mark.parametrize("separator", ["||", " -> ", "§"])
def test_any_text_may_separate(read_text, separator):
    assert_array_equal(read_text(CLEAN.replace(",", separator), separator=separator).to_frame(), VALUES)


def test_names_may_start_as_comments_do(read_text):
    assert read_text("#,a,b\n#rain,1,2\n#sun,0,5\n").row_names == ["#rain", "#sun"]


def test_a_header_may_repeat_its_words(read_text):
    assert read_text("g,ill,ill,well\na,1.5,2,3\nb,0.5,1,7\n").col_names == ["ill", "ill", "well"]


def test_a_second_header_above_words_is_not_fitted(read_text):
    text = "who,a,b,c\nWho?,Kites?,Rain?,Maps?\n" + "".join(f"p{at},good,bad,good\n" for at in range(5))
    with pytest.raises(InputError, match=r"drop_rows='Who\?'"):
        read_text(text)


def test_each_step_adds_to_the_lists_that_were_given(read_text):
    text, options = "name,x,y\na,1,-\nb,4,5\nc,n.d.,2\nd,2,2\nTotal,7,9\nMean,2.33,3\n", {}
    for _ in range(4):
        with pytest.raises(InputError) as caught:
            read_text(text, **options)
        options |= caught.value.steps[0].arguments
    assert_array_equal(read_text(text, **options).to_frame(), [[1, NAN], [4, 5], [NAN, 2], [2, 2]])


def test_data_show_what_was_read(read_text):
    assert repr(read_text("Scores\n" + EUROPEAN, drop_cols="b", transpose=True)).splitlines() == [
        "Data(2 x 3, 6 cells observed)",
        "  layout:       text separated by ';' with decimal commas",
        "  row names:    the header",
        "  column names: column 'name'",
        "  left out:     the top line 'Scores'; column 'b'",
    ]
