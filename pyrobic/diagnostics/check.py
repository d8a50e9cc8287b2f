"""One finding of ``diagnose``."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace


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
        first, *others = failed or checks_of_name
        rest = f" It {'fails' if failed else 'passes'} in {len(others)} more: {', '.join(others[:4])}" * bool(others)
        rest += (", ..." if len(others) > 4 else ".") * bool(others)
        check = checks_of_name[first]
        merged.append(replace(check, finding=f"Table {first}: {check.finding}{rest}"))
    return merged
