"""One finding of ``diagnose``."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Check:
    """One check of a fit.

    Attributes
    ----------
    name
        What was checked, such as ``"dispersion"``.
    ok
        Whether the fit passed.
    value
        The number that was judged.
    finding
        What was found, in words and with that number.
    advice
        What to do next. It is empty if the fit passed.
    """

    name: str
    ok: bool
    value: float
    finding: str
    advice: str


def judged(name: str, ok: object, value: float, finding: str, advice: str) -> Check:
    return Check(name, bool(ok), float(value), finding, "" if ok else advice)
