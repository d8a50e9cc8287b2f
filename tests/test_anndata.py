import importlib
import sys

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import pyrobic
from pyrobic.anndata import annotate, bicluster
from tests.helpers import ari, planted

TRUTH = planted("poisson")


@pytest.fixture
def adata():
    adata = ad.AnnData(np.log1p(TRUTH.y), layers={"counts": sp.csr_matrix(TRUTH.y, dtype=np.float32)})
    adata.obs_names, adata.var_names = [f"cell{i}" for i in range(60)], [f"gene{j}" for j in range(50)]
    adata.obs["depth"], adata.var["chosen"] = 2.0, np.arange(50) % 5 > 0
    return adata


def test_the_results_are_stored_in_place_and_survive_a_file(adata, tmp_path):
    assert bicluster(adata, "poisson", layer="counts", mask_var="chosen", key_added="blocks") is None
    adata.write_h5ad(tmp_path / "a.h5ad")
    back, chosen = ad.read_h5ad(tmp_path / "a.h5ad"), adata.var["chosen"].to_numpy()
    assert ari(back.obs["blocks"], TRUTH.row_labels) == ari(back.var["blocks"][chosen], TRUTH.col_labels[chosen]) == 1
    assert list(back.obs["blocks"].cat.categories) == ["0", "1", "2"]
    np.testing.assert_array_equal(back.obsm["blocks"].argmax(1), back.obs["blocks"].cat.codes)
    np.testing.assert_allclose(back.varm["blocks"].sum(1), np.where(chosen, 1, np.nan))
    assert back.var["blocks"][~chosen].isna().all()
    assert back.uns["blocks"]["params"] == {"family": "poisson", "method": "cavi", "seed": 0, "layer": "counts"}
    assert back.uns["blocks"]["theta"].shape == (3, 2)


def test_a_copy_leaves_the_original_alone(adata):
    result = bicluster(adata, "gaussian", (3, 2), copy=True)
    assert ari(result.obs["bicluster"], TRUTH.row_labels) == 1
    assert (list(adata.obs), list(adata.varm), list(adata.uns)) == (["depth"], [], [])


@pytest.mark.parametrize(("exposure", "size"), [("depth", 2), ("time", 5), (3.0, 3)])
def test_an_exposure_is_a_column_a_layer_or_numbers(adata, exposure, size):
    adata.layers["time"] = np.full(adata.shape, 5.0)
    bicluster(adata, "poisson", (1, 1), layer="counts", mask_var="chosen", exposure=exposure, prior=None)
    assert adata.uns["bicluster"]["theta"][0, 0] == pytest.approx(TRUTH.y[:, adata.var["chosen"]].mean() / size)


@pytest.mark.parametrize("store", [np.asarray, sp.csr_matrix])
def test_a_backed_file_can_be_fitted(store, tmp_path):
    ad.AnnData(store(TRUTH.y)).write_h5ad(tmp_path / "a.h5ad")
    backed = ad.read_h5ad(tmp_path / "a.h5ad", backed="r")
    assert ari(bicluster(backed, "poisson", (3, 2), copy=True).obs["bicluster"], TRUTH.row_labels) == 1
    backed.file.close()


@pytest.mark.filterwarnings("ignore")
def test_a_view_with_repeated_names_can_be_fitted(adata):
    adata.var_names = ["gene"] * 50
    view = adata[10:]
    bicluster(view, "poisson", (3, 2), layer="counts", mask_var="chosen")
    assert ari(view.obs["bicluster"], TRUTH.row_labels[10:]) == 1
    assert "bicluster" in view.obsm
    assert "bicluster" not in adata.obs


def test_annotate_matches_a_fit_by_name(adata):
    fit = pyrobic.fit(adata.to_df("counts").iloc[:9:-1], "poisson", (3, 2))
    annotate(adata, fit)
    assert adata.obs["bicluster"][:10].isna().all()
    assert ari(adata.obs["bicluster"][10:], TRUTH.row_labels[10:]) == 1
    with pytest.raises(ValueError, match="named 'cell59'"):
        annotate(adata[:20].copy(), fit)
    with pytest.raises(ValueError, match=r"no names and shape \(5, 50\)"):
        annotate(adata, pyrobic.fit(TRUTH.y[:5], "poisson", (1, 1)))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"layer": "raw"}, r"no layer 'raw', only \['counts'\]"),
        ({"mask_var": "variable"}, "no column 'variable'"),
        ({"mask_var": [1, 2]}, "true or false for each of 50"),
        ({"exposure": "size"}, "neither a column"),
        ({"key_added": "a/b"}, "without a slash"),
        ({}, r"needs finite counts.*cell0"),
    ],
)
def test_mistakes_are_named_and_change_nothing(adata, arguments, message):
    with pytest.raises(ValueError, match=message):
        bicluster(adata, "poisson", **arguments)
    assert list(adata.obs) == ["depth"]


def test_a_table_is_not_an_anndata():
    with pytest.raises(ValueError, match="must be an AnnData"):
        bicluster(pd.DataFrame(TRUTH.y), "poisson")


def test_without_anndata_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "anndata", None)
    monkeypatch.delitem(sys.modules, "pyrobic.anndata")
    with pytest.raises(ImportError, match=r"pyrobic\[anndata\]"):
        importlib.import_module("pyrobic.anndata")
