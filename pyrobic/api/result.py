"""``pyrobic.Fit``."""

from __future__ import annotations

from typing import Any

from pyrobic.results.prediction import Predictor
from pyrobic.results.summary import Text, headline, summarise


class Fit(Predictor):
    """The result of ``pyrobic.fit``, whatever the method."""

    def summary(self) -> Text:
        """The fit in words: its classes, theta, and notes on anything that needs attention."""
        return summarise(self)

    def to_arviz(
        self, *, draws: int = 1000, chains: int = 1, cells: int = 2000, labels: bool = False, seed: int = 0
    ) -> Any:
        """The posterior, with predictive draws and log-likelihoods, for ArviZ."""
        from pyrobic.diagnostics.export import to_arviz

        return to_arviz(self, draws=draws, chains=chains, cells=cells, labels=labels, seed=seed)

    def __repr__(self) -> str:
        return f"<Fit: {headline(self)}, ELBO {self.elbo:,.2f}{'' if self.converged else ', not converged'}>"
