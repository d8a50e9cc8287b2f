"""One finding of ``diagnose``."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

COMPUTATION, INTERVALS, MODEL = "computation", "intervals", "model"
LABELS = ("row_labels", "col_labels")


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
    affects
        The verdicts that it fails, if it failed.
    remedy
        The advice as a call on ``fit``, where it has one.
    """

    name: str
    ok: bool
    value: float
    finding: str
    advice: str
    affects: tuple[str, ...] = ()
    remedy: Remedy | None = None


@dataclass(frozen=True)
class Remedy:
    call: str
    nats: float = 0.0  # what a better model is expected to gain, by which such remedies are ranked


def judged(
    name: str, value: float, finding: str, advice: str, affects: Sequence[str], remedy: Remedy | None = None
) -> Check:
    """A check that has failed if it affects anything."""
    if not affects:
        return Check(name, True, float(value), finding, "")
    return Check(name, False, float(value), finding, advice, tuple(dict.fromkeys(affects)), remedy)


def across_tables(by_table: Mapping[str, list[Check]]) -> list[Check]:
    """One check of each name, which fails if any table fails it, and says in which."""
    if len(by_table) == 1:
        return next(iter(by_table.values()))
    by_name: dict[str, dict[str, Check]] = {}
    for table, checks in by_table.items():
        for check in checks:
            by_name.setdefault(check.name, {})[table] = check
    merged = []
    for checks_of_name in by_name.values():
        failed = [table for table, check in checks_of_name.items() if not check.ok]
        failed.sort(key=lambda table: -getattr(checks_of_name[table].remedy, "nats", 0.0))
        affects = tuple(dict.fromkeys(name for table in failed for name in checks_of_name[table].affects))
        first, *others = failed or checks_of_name
        rest = f" It {'fails' if failed else 'passes'} in {len(others)} more: {', '.join(others[:4])}" * bool(others)
        rest += (", ..." if len(others) > 4 else ".") * bool(others)
        check = checks_of_name[first]
        merged.append(replace(check, finding=f"Table {first}: {check.finding}{rest}", affects=affects))
    return merged
