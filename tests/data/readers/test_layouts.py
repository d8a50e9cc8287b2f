"""A matrix comes back the same from every layout, each written here as its maker documents it."""

import json
import zipfile

import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

import pyrobic
from pyrobic.errors import InputError
from tests.helpers import shared


def tabs(frame, corner, before=None, after=None, **options):
    """The frame as text, with further columns before and after its own."""
    wide = pd.concat([pd.DataFrame(before or {}, frame.index), frame, pd.DataFrame(after or {}, frame.index)], axis=1)
    return wide.to_csv(**{"sep": "\t", "index_label": corner} | options)


def qualtrics(frame):
    wide = frame.reset_index(names="ResponseId").assign(StartDate="2024-01-02 10:00:00", Progress=100)
    ids = [json.dumps({"ImportId": f"QID{at}"}, separators=",:") for at in range(wide.shape[1])]
    return pd.concat([pd.DataFrame([["A question,\nin two lines"] * len(ids), ids], None, wide.columns), wide]).to_csv(
        index=False
    )


def counters(frame, names):
    return pd.concat([frame, pd.DataFrame(86475, names, frame.columns)])


def gct(frame):
    header, body = tabs(frame, "id", {"symbol": "S", "size": 5000}).split("\n", 1)
    return (
        "#1.3\n{}\t{}\t2\t1\n".format(*frame.shape) + f"{header}\ndose\tna\tna" + "\t10" * frame.shape[1] + f"\n{body}"
    )


def compressed(frame):
    pairs = ("".join(f"\t{at},{n}" for at, n in enumerate(row, 1) if n) for row in frame.to_numpy())
    lines = "".join(
        f"{name}\t{total}{own}\n" for (name, total), own in zip(frame.sum(axis=1).items(), pairs, strict=True)
    )
    return (
        "#Compressed Format: groupIndex,abundance.\n#1,c0\nRepresentative_Sequence\ttotal\t"
        + "\t".join(frame)
        + "\n"
        + lines
    )


def biom_json(frame):
    biom = pytest.importorskip("biom")
    return biom.Table(frame.to_numpy(), list(frame.index), list(frame.columns)).to_json("a test")


def qza(frame, path):
    biom, h5py = pytest.importorskip("biom"), pytest.importorskip("h5py")
    with h5py.File(path, "w") as file:
        biom.Table(frame.to_numpy(), list(frame.index), list(frame.columns)).to_hdf5(file, "a test")
    with zipfile.ZipFile(path.with_suffix(".qza"), "w") as archive:
        archive.writestr("1234/metadata.yaml", "type: FeatureTable[Frequency]")
        archive.write(path, "1234/data/feature-table.biom")
    return path.with_suffix(".qza")


def cell_ranger(frame, path, group="matrix", kinds=None):
    h5py = pytest.importorskip("h5py")
    counts, names = sp.csc_array(frame.to_numpy().T), np.array(frame.columns, "S")
    parts = {"barcodes": np.array(frame.index, "S"), "shape": counts.shape}
    parts |= {part: getattr(counts, part) for part in ("data", "indices", "indptr")}
    features = {"id": names, "name": names, "feature_type": np.array(kinds or ["Gene Expression"] * len(names), "S")}
    parts |= (
        {f"features/{k}": v for k, v in features.items()}
        if group == "matrix"
        else {"genes": names, "gene_names": names}
    )
    with h5py.File(path, "w") as file:
        file.create_group(group).update(parts)
    return path


def market(frame, path, name, rows, cols, turned=False):
    folder = path.with_suffix(".folder")
    folder.mkdir(exist_ok=True)
    with (folder / name).open("wb") as file:
        scipy.io.mmwrite(file, sp.coo_array(frame.T if turned else frame))
    for file, names in ((rows, frame.index), (cols, frame.columns)):
        (folder / file).write_text("".join(f"{one}\n" for one in names))
    return folder / name


def written(method, suffix, **options):
    return lambda frame, path: getattr(frame, method)(path.with_suffix(suffix), **options) or path.with_suffix(suffix)


POSITION = {"Chr": "3;3", "Start": "20;90", "End": "40;120", "Strand": "+;+", "Length": 52}
SERIES = '!Series_title\t"A, b"\n\n' + '!Sample_title\t"one"\t"two"\n' * 250 + "!series_matrix_table_begin\n"

TEXTS = {
    "Qualtrics": qualtrics,
    "featureCounts": lambda f: (
        '# Program:featureCounts v2.0.1; Command:"featureCounts" "-a"\n' + tabs(f, "Geneid", POSITION)
    ),
    "HTSeq": lambda f: tabs(counters(f, ["__no_feature", "__ambiguous", "__too_low_aQual"]), ""),
    "STAR": lambda f: tabs(counters(f[::-1], ["N_multimapping", "N_unmapped"])[::-1], "gene"),
    "GEO series matrix": lambda f: SERIES + tabs(f, "ID_REF", quoting=2) + "!series_matrix_table_end\n",
    "GCT": lambda f: "#1.2\n{}\t{}\n".format(*f.shape) + tabs(f, "Name", {"Description": "na"}),
    "GCT 1.3": gct,
    "QIIME": lambda f: "# Constructed from biom file\n" + tabs(f, "#OTU ID", None, {"taxonomy": "k__A; p__B"}),
    "mothur shared": lambda f: tabs(f.set_axis([0.03] * len(f)), "label", {"Group": f.index, "numOtus": f.shape[1]}),
    "mothur count table": lambda f: tabs(f, "Representative_Sequence", {"total": f.sum(axis=1)}),
    "mothur count table, compressed": compressed,
    "Web of Life": lambda f: tabs(f, "", sep=",").replace("\n", '\nAbundance"' + ",88" * f.shape[1] + "\n", 1),
    "BIOM": biom_json,
}
FILES = {
    "BIOM in QIIME 2": qza,
    "Cell Ranger's HDF5": cell_ranger,
    "Cell Ranger's HDF5 of version 2": lambda f, path: cell_ranger(f, path, "GRCh38"),
    "Cell Ranger's MatrixMarket": lambda f, path: market(f, path, "matrix.mtx", "barcodes.tsv", "features.tsv", True),
    "bustools": lambda f, path: market(f, path, *(f"cells_x_genes.{x}" for x in ("mtx", "barcodes.txt", "genes.txt"))),
    "MatrixMarket": lambda f, path: market(f, path, "corpus.txt", "corpus_rows.txt", "corpus_columns.txt"),
}
ANY_TABLE = {
    "text": written("to_csv", ".csv"),
    "text as R writes it": written("to_csv", ".txt", sep=" ", index_label=False),
    "text with a label": written("to_csv", ".csv.gz", sep=";", index_label="age"),
    "sheet": written("to_excel", ".xlsx"),
    "Parquet": written("to_parquet", ".parquet"),
    "Stata": written("to_stata", ".dta"),
}

MATRICES = arrays(int, array_shapes(min_dims=2, max_dims=2, max_side=7), elements=st.integers(0, 9) | st.just(5000))


def as_frame(values):
    return pd.DataFrame(
        values, *([f"{side}{at}" for at in range(size)] for side, size in zip("rc", values.shape, strict=True))
    )


@pytest.mark.parametrize("layout", TEXTS | FILES | ANY_TABLE)
@settings(max_examples=6)
@given(values=MATRICES)
def test_a_matrix_comes_back_the_same_or_gets_a_step_that_brings_it_back(tmp_path, layout, values):
    values[0, 0] += 1  # the library cannot read BIOM without an entry
    frame, path = as_frame(values), tmp_path / "file.txt"
    if layout in TEXTS:
        path.write_text(TEXTS[layout](frame))
    else:
        path = (FILES | ANY_TABLE)[layout](frame, path)
    try:
        data = pyrobic.read(path)
    except InputError as error:
        if {"keep_all": True} not in [s.arguments for s in error.steps]:
            raise
        data = pyrobic.read(path, keep_all=True)
    assert data.source.layout.startswith(layout.split()[0])
    assert (data.row_names, data.col_names) == (list(frame.index), list(frame.columns))
    assert data.to_frame().to_numpy().tolist() == values.tolist()


@settings(max_examples=60)
@given(
    values=MATRICES,
    header=st.booleans(),
    index=st.booleans(),
    separator=st.sampled_from(",\t "),
    scale=st.sampled_from([1, 0.37]),
)
def test_no_names_are_made_up_or_lost(tmp_path, values, header, index, separator, scale):
    frame = as_frame(values * scale).add_suffix("x" * len(values), axis=1)
    frame.to_csv(tmp_path / "y.txt", header=header, index=index, sep=separator, index_label=header and index and "k")
    try:
        data = pyrobic.read(tmp_path / "y.txt")
    except InputError:
        data = pyrobic.read(tmp_path / "y.txt", header=header, row_names=index, keep_all=True)
    assert data.to_frame().to_numpy().tolist() == frame.to_numpy().tolist()


def test_htseq_may_have_no_header(read_text):
    data = read_text("".join(f"{'ABC'[at % 3]}{at}x\t{at % 7}\n" for at in range(300)) + "__no_feature\t9000\n")
    assert (data.shape, data.row_names[0], data.source.left_out) == ((300, 1), "A0x", ("row '__no_feature'",))


@pytest.mark.parametrize(
    "text",
    [
        "target_id\tlength\teff_length\test_counts\ttpm\nt1\t900\t720.5\t2.6\t11.5\n",
        "Name\tLength\tEffectiveLength\tTPM\tNumReads\nt1\t900\t720.5\t11.5\t2.6\n",
    ],
)
def test_kallisto_and_salmon_give_their_counts(read_text, text):
    assert read_text(text).to_frame().to_numpy().tolist() == [[2.6]]


def test_a_gct_file_that_was_cut_short_is_refused(read_text):
    with pytest.raises(InputError, match="claims 3 rows but has 2"):
        read_text("#1.2\n3\t1\nName\tDescription\ta\nx\tna\t1\ny\tna\t2\n")


def test_qualtrics_workbooks_have_two_rows_of_header(tmp_path):
    labels, words = ["StartDate", "EndDate", "ResponseId", "Q1", "Q2"], ["Start Date", "End Date", "ID", "Why?", "How?"]
    pd.DataFrame([words, ["x", "y", "R_1", 4, 5], ["x", "y", "R_2", 1, 2]], None, labels).to_excel(
        tmp_path / "q.xlsx", index=False
    )
    assert pyrobic.read(tmp_path / "q.xlsx").to_frame().to_dict() == {
        "Q1": {"R_1": 4, "R_2": 1},
        "Q2": {"R_1": 5, "R_2": 2},
    }


FRAME = as_frame(np.arange(8).reshape(2, 4))
KINDS = ["Gene Expression", "Antibody Capture", "Gene Expression", "Multiplexing Capture"]


@pytest.mark.parametrize("hdf5", [False, True])
def test_other_feature_types_are_further_tables(tmp_path, hdf5):
    lines = FRAME.set_axis([f"id{name}\t{name}\t{kind}" for name, kind in zip(FRAME, KINDS, strict=True)], axis=1)
    folder = market(lines, tmp_path / "a", "matrix.mtx", "barcodes.tsv", "features.tsv", True).parent
    data = pyrobic.read(path := cell_ranger(FRAME, tmp_path / "y.h5", kinds=KINDS) if hdf5 else folder)
    assert data.to_frame().to_dict() == FRAME[["c0", "c2"]].to_dict()
    assert {kind: one.col_names for kind, one in data.further_tables.items()} == {KINDS[1]: ["c1"], KINDS[3]: ["c3"]}
    assert "'Antibody Capture', 'Multiplexing Capture'" in repr(data)
    assert pyrobic.read(path, layer="Antibody Capture").to_frame().to_dict() == FRAME[["c1"]].to_dict()


@pytest.mark.parametrize(
    ("name", "cells", "genes", "text", "expected"),
    [
        ("GSE1_counts.mtx", "GSE1_barcode.tsv", "GSE1_genes.tsv", "id\tsymbol\n" + "E{0}\tG{0}\n", "G0"),
        ("matrix_s1.mtx", "cells_s1.txt", "genes_s1.csv", '"","x"\n' + '"{0}","G{0}"\n', "G0"),
        ("matrix.mtx", "barcodes.tsv", "peaks.bed", "chr1\t{0}00\t{0}50\n", "chr1:000-050"),
        ("matrix.mtx", "barcodes.tsv", "gene_names.txt", "G{0}\tprotein_coding\n", "G0"),
    ],
)
def test_lists_of_names_take_many_forms(tmp_path, name, cells, genes, text, expected):
    path = market(FRAME, tmp_path / "a", name, cells, genes, True)
    *header, line = text.splitlines(True)
    path.with_name(genes).write_text("".join([*header, *map(line.format, range(4))]))
    data = pyrobic.read(path)
    assert (data.row_names, data.col_names[0]) == (["r0", "r1"], expected)
    assert data.to_frame().to_numpy().tolist() == FRAME.to_numpy().tolist()


@pytest.mark.parametrize(("rows", "cols"), [("documents.txt", "vocabulary.txt"), ("other_barcodes.tsv", "genes.tsv")])
def test_lists_that_would_go_unused_are_an_error(tmp_path, rows, cols):
    path = market(FRAME, tmp_path / "a", "y.mtx", rows, cols)
    with pytest.raises(InputError, match=f"{rows} beside it looks like a list of names"):
        pyrobic.read(path)
    data = pyrobic.read(path, row_file=path.with_name(rows), col_file=path.with_name(cols))
    assert data.to_frame().to_dict() == FRAME.to_dict()
    assert pyrobic.read(path, row_names=False).row_names == [0, 1]


def test_each_matrix_in_a_folder_takes_its_own_lists(tmp_path):
    for sample in ("s1", "s1_raw", "s2"):
        names = (f"{sample}_{part}" for part in ("matrix.mtx", "barcodes.tsv", "genes.tsv"))
        path = market(FRAME.add_prefix(sample, axis=0), tmp_path / "a", *names, True)
    for sample in ("s1", "s1_raw", "s2"):
        assert pyrobic.read(path.with_name(f"{sample}_matrix.mtx")).row_names[0] == f"{sample}r0"


SHAPES = {
    (
        12,
        4,
    ): "qualtrics_words.csv length_column.tsv featurecounts.tsv featurecounts_one_exon.tsv htseq.tsv series_matrix.txt",
    (4, 6): "kb no_barcodes tenx_header tenx_peaks",
    (5, 4): "abundance_row.csv",
    (6, 4): "corpus.mm",
    (8, 6): "repeated_labels.tsv",
    (2, 2): "table.biom",
}


@pytest.mark.parametrize("shape", SHAPES)
def test_copies_of_public_layouts_need_no_argument(shape):
    names = SHAPES[shape].split()
    assert [pyrobic.read(shared("..", "cases", "files", name)).shape for name in names] == [shape] * len(names)
