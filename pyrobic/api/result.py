"""``pyrobic.Fit``."""

from __future__ import annotations

from pyrobic.results.prediction import Predictor
from pyrobic.results.summary import Text, headline, summarise


class Fit(Predictor):
    """The result of ``pyrobic.fit``, whatever the method."""

    def summary(self) -> Text:
        """The fit in words: its classes, theta, and notes on anything that needs attention."""
        return summarise(self)

    def __repr__(self) -> str:
        return f"<Fit: {headline(self)}, ELBO {self.elbo:,.2f}{'' if self.converged else ', not converged'}>"
