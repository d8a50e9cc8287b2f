"""Ordered categories keep their order."""

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pyrobic
from pyrobic import Data

SCALE = ["low", "mid", "high"]
CELLS = {"q1": ["high", "low", None], "q2": ["mid", "high", "low"]}
CATEGORIES = {"q1": ["low", "high"], "q2": SCALE}


def ordered(*orders):
    return pd.DataFrame({f"q{j}": pd.Series(pd.Categorical(order, order, True)) for j, order in enumerate(orders)})


def in_pandas():
    return pd.DataFrame({name: pd.Categorical(CELLS[name], CATEGORIES[name], True) for name in CELLS})


def in_polars():
    return pl.DataFrame(CELLS, {name: pl.Enum(CATEGORIES[name]) for name in CELLS})


def in_arrow():
    return pa.table(in_pandas())


@pytest.mark.parametrize(
    "make",
    [
        in_pandas,
        in_polars,
        in_arrow,
        lambda: in_polars().to_arrow(),
        lambda: in_arrow().to_pandas(types_mapper=pd.ArrowDtype),
    ],
)
def test_a_column_may_lack_a_level(make):
    fit = pyrobic.fit(make(), "categorical", (1, 1), prior=None)
    assert fit.levels == SCALE
    assert fit.theta[0, 0] == pytest.approx([0.4, 0.2, 0.4])
    assert fit.score_rows(ordered(["high"], ["mid"]).set_axis(list(CELLS), axis=1)) == pytest.approx(-2.525728644)


@given(st.permutations("abcdef"), st.lists(st.sets(st.sampled_from("abcdef"), min_size=1), min_size=1, max_size=4))
def test_parts_of_one_order_merge_to_an_order_that_keeps_each(scale, subsets):
    parts = [[level for level in scale if level in subset] for subset in subsets]
    levels = Data(ordered(*parts)).levels
    assert [[level for level in levels if level in part] for part in parts] == parts
    assert Data(ordered(*parts, scale)).levels == scale


def test_where_the_order_is_open_earlier_columns_come_first_and_plain_text_last():
    frame = ordered(["no", "yes"], ["low", "high"]).assign(q2=["b", "a"])
    assert Data(frame).levels == ["no", "yes", "low", "high", "a", "b"]


def test_orders_that_contradict_each_other_are_refused():
    with pytest.raises(ValueError, match=r"contradict each other, \['low', 'high'\] and \['high', 'low'\]"):
        Data(ordered(["low", "high"], ["high", "low"]))


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_long_tables_and_parquet_files_keep_the_order(library, tmp_path):
    wide = in_pandas() if library == "pandas" else in_polars()
    long = type(wide)({"r": ["a", "b", "c"], "c": ["x", "x", "y"], "v": wide["q2"]})
    for name, frame in (("wide", wide), ("long", long)):
        (frame.to_parquet if library == "pandas" else frame.write_parquet)(tmp_path / f"{name}.parquet")
    assert Data.from_long(long, "r", "c", "v", unlisted="missing").levels == SCALE
    assert pyrobic.read(tmp_path / "wide.parquet", row_names=False).levels == SCALE
    assert pyrobic.read(tmp_path / "long.parquet", row="r", col="c", value="v", unlisted="missing").levels == SCALE
