import io

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot as plt
from matplotlib.colors import LogNorm, Normalize, PowerNorm, to_hex
from matplotlib.figure import Figure
from scipy import stats
from scipy.cluster.hierarchy import leaves_list

import pyrobic
from pyrobic.plots.style import MISSING
from tests.helpers import THETAS, planted, real

PICTURES = ["plot", "plot_theta", "plot_memberships", "plot_trace", "plot_selection"]

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def votes():
    y = planted("bernoulli", (30, 20), observed_rate=0.9).y
    table = pd.DataFrame(y, ["$x$", r"$\nothing{$", *(f"r{i}" for i in range(28))]).add_prefix("c")
    return pyrobic.fit(table, "bernoulli")


def at_start(y, family, rows, cols, **options):
    return pyrobic.fit(y, family, init=(rows, cols), max_iter=0, **options)


def unusual(name):
    y = planted("poisson").y
    if name in THETAS:
        truth = planted(name, observed_rate=0.8)
        return at_start(truth.y, name, truth.row_labels, truth.col_labels)
    return {
        "one class": lambda: pyrobic.fit(np.zeros((1, 1)), "poisson", (1, 1), prior=None),
        "empty class": lambda: at_start(y, "poisson", np.arange(60) % 2 * 2, np.arange(50) % 2 + 1, margins="rows"),
        "fifty classes": lambda: at_start(y, "gaussian", np.arange(60) % 50, np.arange(50)),
        "gibbs": lambda: pyrobic.fit(y, "poisson", (3, 2), method="gibbs", chains=2, draws=20, tol=0),
    }[name]()


@pytest.mark.parametrize(
    "name", ["categorical", "negative_binomial", "one class", "empty class", "fifty classes", "gibbs"]
)
def test_every_picture_draws_for_unusual_fits(name):
    fit = unusual(name)
    for picture in PICTURES:
        figure = getattr(fit, picture)()
        figure.savefig(io.BytesIO(), format="raw", dpi=30)
        assert figure.axes[0].has_data()


def test_pictures_use_the_given_axes_and_change_no_setting(votes):
    before, figure = dict(mpl.rcParams), Figure()
    for picture, part in zip(PICTURES, figure.subfigures(5), strict=True):
        ax = part.subplots()
        assert getattr(votes, picture)(ax=ax) is figure
        assert ax.has_data()
    assert not plt.get_fignums()
    assert dict(mpl.rcParams) == before


def test_pyplot_knows_a_new_figure(votes):
    assert votes.plot() is plt.gcf()


def test_a_notebook_loads_matplotlib_on_first_use_and_shows_each_figure_once():
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    pytest.importorskip("ipykernel")
    first = """import os, sys, pyrobic
os.environ["MPLBACKEND"] = "module://matplotlib_inline.backend_inline"
fit = pyrobic.fit([[0, 1], [1, 0]], "bernoulli", (1, 1))
assert fit._repr_html_() and "matplotlib.figure" not in sys.modules
fit.plot_trace()"""
    sources = [first, "fit.plot_trace()", "figure = fit.plot_trace()", "figure", "fit"]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source) for source in sources])
    cells = nbclient.execute(notebook).cells
    assert [sum("image/png" in out.get("data", {}) for out in cell.outputs) for cell in cells] == [1, 1, 1, 1, 0]
    assert "<table" in cells[-1].outputs[0]["data"]["text/html"]


def test_the_heatmap_is_the_matrix_sorted_by_class(votes):
    ax = votes.plot().axes[0]
    pairs = (votes.row_tree, votes.row_labels), (votes.col_tree, votes.col_labels)
    rows, cols = (np.argsort(leaves_list(tree).argsort()[labels], stable=True) for tree, labels in pairs)
    table = votes.data.to_frame().iloc[rows, cols]
    mesh = ax.collections[0]
    np.testing.assert_array_equal(mesh.get_array().filled(np.nan), table)
    assert [label.get_text() for label in ax.get_xticklabels()] == list(table)
    assert ax.yaxis_inverted()
    assert to_hex(mesh.to_rgba(np.nan)) == MISSING


@pytest.mark.parametrize("picture", ["plot", "plot_memberships"])
def test_names_stay_text(votes, picture):
    page = io.StringIO()
    with mpl.rc_context({"svg.fonttype": "none"}):
        getattr(votes, picture)().savefig(page, format="svg")
    assert ">$x$<" in page.getvalue()
    assert r">$\nothing{$<" in page.getvalue()


def test_names_are_shown_where_they_fit(votes):
    def shown(figure):
        return "r0" in [label.get_text() for label in figure.axes[0].get_yticklabels()]

    assert shown(votes.plot())
    assert not shown(votes.plot(names=False))
    assert not shown(votes.plot(Figure((2, 2)).subplots()))
    assert shown(votes.plot(Figure((2, 2)).subplots(), names=True))


@pytest.mark.parametrize(
    ("y", "family", "norm", "limits"),
    [
        ([[-2, 2, -1, 1] * 50], "gaussian", Normalize, (-2, 2)),
        ([[150, 170, 190, 160] * 50], "gaussian", Normalize, (150, 190)),
        ([[3] * 199 + [1000]], "poisson", Normalize, (0, 3)),
        ([[0] * 190 + [7] * 10], "poisson", PowerNorm, (0, 7)),
        ([[1, 30, 1000, 5] * 50], "poisson", LogNorm, (1, 1000)),
    ],
)
def test_the_colour_scale_suits_the_values(y, family, norm, limits):
    found = pyrobic.fit(y, family, (1, 1), init="dirichlet").plot().axes[0].collections[0].norm
    assert (type(found), (found.vmin, found.vmax)) == (norm, limits)


def test_the_bars_of_theta_are_posterior_intervals():
    y = np.array([[1, 1, 1, 0], [0, 0, 0, 0]])
    ax = at_start(y, "bernoulli", [0, 1], [0] * 4).plot_theta(mass=0.5).axes[0]
    bars = [segment[:, 1] for segment in ax.collections[0].get_segments()]
    np.testing.assert_allclose(bars, [stats.beta(4, 2).interval(0.5), stats.beta(1, 5).interval(0.5)])
    np.testing.assert_allclose(ax.lines[0].get_ydata(), [4 / 6, 1 / 6])


def test_a_block_with_fewer_cells_is_a_smaller_square():
    y = np.resize([0, 1], (41, 2))
    squares = at_start(y, "bernoulli", [0] * 40 + [1], [0, 0]).plot_theta(kind="grid").axes[0].collections[0]
    large, small = (path.get_extents().width for path in squares.get_paths())
    assert small < 0.75 * large


def test_memberships_are_stacked_by_class_and_certainty():
    phi = np.array([[0.3, 0.7], [0.6, 0.4], [0.9, 0.1]])
    ax = at_start(np.eye(3), "bernoulli", phi, [0] * 3).plot_memberships(side="rows").axes[0]
    first, second = (patch.get_data() for patch in ax.patches)
    np.testing.assert_allclose([first.baseline, first.values], [[0, 0, 0.7], [0.9, 0.6, 1]], atol=1e-12)
    np.testing.assert_allclose([second.baseline, second.values], [[0.9, 0.6, 0], [1, 1, 0.7]], atol=1e-12)


def test_the_trace_and_the_search_show_their_tables(votes):
    np.testing.assert_array_equal(votes.plot_trace().axes[0].lines[0].get_ydata(), votes.elbo_trace)
    ax, table = votes.plot_selection().axes[0], votes.selection
    np.testing.assert_array_equal(ax.collections[0].get_offsets(), table[["n_col_classes", "n_row_classes"]])
    np.testing.assert_allclose(ax.collections[0].get_array(), table["elbo"] - votes.elbo)
    assert ax.lines[0].get_xydata().tolist() == [[2, 3]]


def test_a_search_on_one_side_is_a_line():
    fit = pyrobic.fit(planted("poisson").y, "poisson", (3, range(1, 5)), prior=None)
    ax = fit.plot_selection().axes[0]
    x, gaps = ax.lines[0].get_data()
    assert (ax.get_xlabel(), ax.get_ylabel()[:3], np.asarray(x)[np.argmax(gaps)]) == ("column classes", "ICL", 2)


@pytest.mark.parametrize(
    ("picture", "arguments"),
    [
        ("plot", {"ax": [1, 2]}),
        ("plot", {"resolution": 0}),
        ("plot_theta", {"parameter": "mean"}),
        ("plot_theta", {"kind": "bars"}),
        ("plot_theta", {"mass": 90}),
        ("plot_memberships", {"side": "up"}),
    ],
)
def test_a_bad_argument_is_named_and_leaves_no_figure(votes, picture, arguments):
    with pytest.raises(ValueError, match=f"{next(iter(arguments))} must"):
        getattr(votes, picture)(**arguments)
    assert not plt.get_fignums()


def test_real_names_do_not_overlap():
    figure = pyrobic.fit(real("memmott1999"), "poisson", (4, 5), init="spectral").plot()
    figure.draw_without_rendering()
    ax = figure.axes[0]
    labels = ax.get_xticklabels()
    assert len(labels) == 79
    assert labels[0].get_fontsize() <= ax.get_window_extent().width * 72 / figure.dpi / 79
