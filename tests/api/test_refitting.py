import numpy as np
import pytest

import pyrobic
from tests.helpers import planted
from tests.results.fixtures.make import cases, table_cases

pytestmark = pytest.mark.filterwarnings("ignore::pyrobic.FitWarning")
CASES = {name: case for name, case in (cases() | table_cases()).items() if name != "own_model"}
QUICK = {"init": "spectral", "max_iter": 3}
SEARCHED = {name: {"init": "search", "effort": 0.01} for name in ("bernoulli", "mixed_each")}


@pytest.mark.parametrize("name", CASES)
def test_without_changes_a_refit_is_the_same_fit(name):
    data, options = CASES[name]
    fit = pyrobic.fit(data, **{"n_classes": (3, 2)} | options | QUICK | SEARCHED.get(name, {}))
    again = fit.refit()
    assert again.elbo == pytest.approx(fit.elbo, rel=1e-12)
    assert (again.method, again.col_names, list(again.tables)) == (fit.method, fit.col_names, list(fit.tables))


@pytest.mark.parametrize(
    "changes", [{"margins": "both"}, {"family": "negative_binomial", "prior": None}, {"method": "natural"}, {"seed": 3}]
)
def test_a_refit_keeps_what_is_not_changed(changes):
    y = planted("poisson", (20, 12)).y
    options = {"family": "poisson", "n_classes": (3, 2), "prior": {"shape": 3.0, "pi": 2.0}, "exposure": 2.0}
    options |= {"known_rows": {4: 2}} | QUICK
    again = pyrobic.fit(y, **options).refit(max_iter=3, **changes)
    np.testing.assert_allclose(again.elbo, pyrobic.fit(y, **options | changes).elbo)


def test_the_data_cannot_change():
    with pytest.raises(ValueError, match="exposure cannot change"):
        pyrobic.fit(np.eye(4), "poisson", (1, 1)).refit(exposure=2.0)
