"""Long tables and event logs in files."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

LONG = "plant,visitor,count,hours\nrose,bee,2.5,4\nrose,fly,0,5\n007,bee,1200,6\n"
COLUMNS = {"row": "plant", "col": "visitor", "value": "count"}
EVENTS = "who,what,when\nann,tea,2024-01-02\nann,tea,2024-01-09 10:30\nbo,pie,2024-01-05\n"

SAME = {
    "clean": LONG,
    "European": LONG.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
    "title and blank rows": "Visits by plant,,,\n\n" + LONG.replace("\n007", "\n,,,\n007"),
    "header in capitals": LONG.replace("plant,visitor", "Plant ,VISITOR"),
    "spaces after a name": LONG.replace("rose,fly", "rose ,fly"),
    "write.table": 'plant visitor count\n"1" rose bee 2.5\n"2" rose fly 0\n"3" 007 bee 1200\n',
}


@pytest.mark.parametrize("form", SAME)
@pytest.mark.parametrize(("unlisted", "absent"), [("zero", 0), ("missing", np.nan)])
def test_every_form_gives_the_clean_result(read_text, form, unlisted, absent):
    data = read_text(SAME[form], **COLUMNS, unlisted=unlisted)
    assert (data.row_names, data.col_names) == (["rose", "007"], ["bee", "fly"])
    assert_array_equal(data.to_frame(), [[2.5, 0], [1200, absent]])


def test_without_a_header_columns_are_numbered_from_one(read_text):
    data = read_text("1\t7\t5\n2\t8\t3\n", header=False, row=1, col=2, value=3, unlisted="zero")
    assert data.to_frame().to_dict() == {"7": {"1": 5, "2": 0}, "8": {"1": 0, "2": 3}}


def test_exposures_come_from_a_column(read_text):
    data = read_text(LONG, **COLUMNS, unlisted="missing", exposure_col="hours")
    assert_array_equal(data.exposure_at(*data.grid()), [[4, 5], [6, 0]])


def test_repeats_are_combined_on_request(read_text):
    assert read_text(LONG + "rose,bee,1,1\n", **COLUMNS, unlisted="zero", combine="sum").to_frame().iat[0, 0] == 3.5


def test_text_values_are_levels(read_text):
    data = read_text("r,c,v\na,x,low\nb,y,high\na,y,NA\n", row="r", col="c", value="v", unlisted="missing")
    assert data.to_frame().fillna("-").to_numpy().tolist() == [["low", "-"], ["-", "high"]]


def test_names_that_nearly_agree_get_a_warning(read_text):
    with pytest.warns(UserWarning, match="'rose' and 'Rose.' under 'plant'"):
        read_text(LONG + "Rose.,ant,1,1\n", **COLUMNS, unlisted="zero")


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (LONG, {"unlisted": None}, "unlisted='zero'.*unlisted='missing'"),
        (LONG, {"value": None}, "would go unused.*value='count'"),
        (LONG, {"row": "flower"}, "row='flower' is not a column: the table has 'plant', 'visitor'"),
        (LONG, {"col": "plant"}, "different column"),
        (LONG, {"transpose": True}, "transpose= does not apply to a long table"),
        (LONG + "rose,bee,1,1\n", {}, r"\('rose', 'bee'\) is repeated.*combine="),
        (LONG + "Total,,9,9\n", {}, "row 4 of the data has no name under 'visitor'"),
        (LONG + "rose,ant,few,1\n", {}, r"\('rose', 'ant'\) holds the text 'few'"),
    ],
)
def test_bad_long_tables_are_refused(read_text, text, options, message):
    with pytest.raises(ValueError, match=message):
        read_text(text, **{**COLUMNS, "unlisted": "zero", **options})


def test_events_are_counted_in_their_window(read_text):
    data = read_text(EVENTS, row="who", col="what", time="when", window=("2024-01-01", "2024-01-15"), unit="7D")
    assert_array_equal(data.to_frame(), [[2, 0], [0, 1]])
    assert_array_equal(data.exposure_at(*data.grid()), np.full((2, 2), 2))


@pytest.mark.parametrize(
    ("text", "window", "message"),
    [(EVENTS, None, "add window="), (EVENTS + "bo,tea,01/02/2024\n", "30D", "'when'.*not '01/02/2024'")],
)
def test_bad_event_logs_are_refused(read_text, text, window, message):
    with pytest.raises(ValueError, match=message):
        read_text(text, row="who", col="what", time="when", window=window)


EDGES = {
    "header": ("from,to\n1,2\n1,7\n3,2\n", {"row": "from", "col": "to"}),
    "no header": ("1 2\n1 7\n3 2\n", {"row": 1, "col": 2}),
    "KONECT": ("% bip unweighted\n% 3 2 2\n1 2\n1 7\n3 2\n", {"row": 1, "col": 2}),
    "SNAP": ("# Nodes: 4 Edges: 3\n# FromNodeId\tToNodeId\n1\t2\n1\t7\n# more\n3\t2\n", {"row": 1, "col": 2}),
    "times": ("1::2::99\n1::7::98\n3::2::97\n", {"row": 1, "col": 2, "drop_cols": 3}),
    "repeats": ("1 2\n1 7\n3 2\n1 2\n", {"row": 1, "col": 2, "combine": "first"}),
}


@pytest.mark.parametrize("form", EDGES)
def test_an_edge_list_needs_no_values(read_text, form):
    text, options = EDGES[form]
    assert read_text(text, **options).to_frame().to_dict() == {"2": {"1": 1, "3": 1}, "7": {"1": 1, "3": 0}}


def test_an_edge_list_of_words_is_not_taken_for_a_matrix_or_a_header(read_text):
    with pytest.raises(ValueError, match="row='from', col='to'"):
        read_text("from,to\nann,bo\nann,cy\nbo,ann\nbo,cy\ncy,ann\n")
    with pytest.raises(ValueError, match="header=False"):
        read_text("ann,bo\nann,cy\n", row=1, col=2)


@pytest.mark.parametrize("sizes", ["2,3,9", "2,2,3"])
def test_a_line_of_sizes_is_not_a_cell(read_text, sizes):
    text, options = f"{sizes}\n1,1,5\n1,2,6\n2,1,7\n", {"row": 1, "col": 2, "value": 3, "unlisted": "zero"}
    with pytest.raises(ValueError, match=r"line 1 .* sizes, use skip_rows=1"):
        read_text(text, **options)
    assert_array_equal(read_text(text, **options, skip_rows=1).to_frame(), [[5, 6], [7, 0]])
