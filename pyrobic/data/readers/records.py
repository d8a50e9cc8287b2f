"""Splitting the lines of a text file into fields."""

from __future__ import annotations

import csv
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple, TextIO

from pyrobic.data.readers.notation import tidy
from pyrobic.limits import MAX_LINE_LENGTH, check_stored

SEPARATORS = "\t;,|"
"""In order of preference: commas also occur in numbers and names, where tabs and semicolons seldom do."""

HEAD_LINES = 12, 200
HEAD_CHARACTERS = 60_000
"""The head, from which the layout is found, has between these numbers of lines, and ends after this much text."""


class Head(NamedTuple):
    """The first rows that are not blank."""

    rows: list[list[str]]
    ends: list[int]  # the number of lines up to the end of each row
    separator: str

    @property
    def width(self) -> int:
        """The number of fields in the rows that hold most of the fields."""
        counts = Counter(map(len, self.rows))
        return max(counts, key=lambda width: (counts[width] * width, width), default=1)

    @property
    def agreement(self) -> int:
        """The rows that split into the usual number of fields, or into one fewer as R's header does."""
        width = self.width
        return sum(max(2, width - 1) <= len(row) <= width for row in self.rows)


def lines_of(stream: TextIO) -> Iterator[str]:
    while line := stream.readline(MAX_LINE_LENGTH + 1):
        if len(line) > MAX_LINE_LENGTH:
            raise ValueError(f"a line is longer than the limit of {MAX_LINE_LENGTH:,} characters")
        if "\0" in line:
            raise ValueError("it holds NUL bytes: it is damaged, or not text, or text that needs encoding='utf-16'")
        yield line


def read_head(lines: Iterable[str], separator: str | None) -> Head:
    sample: list[str] = []
    filled = size = 0
    for line in lines:
        sample.append(line)
        filled, size = filled + bool(line.strip(SEPARATORS + " \n")), size + len(line)
        if filled >= HEAD_LINES[size < HEAD_CHARACTERS]:
            break
    if not filled:
        raise ValueError("it holds no data")
    if separator is not None:
        return _split(sample, separator)
    candidates = [_split(sample, mark) for mark in SEPARATORS if any(mark in line for line in sample)]
    best = max(candidates, key=lambda head: head.agreement, default=None)
    if best is not None and 2 * best.agreement >= len(best.rows) > 0:
        return best
    # Names and titles hold spaces too, so those come last.
    return max([best or _split(sample, ","), _split(sample, " ")], key=lambda head: head.agreement)


def check_widths(lines: Iterable[str], first: int, separator: str, least: int, width: int) -> None:
    """Raise at a row with too few fields, which pandas would fill with missing cells, or with too many."""
    numbered = enumerate(lines, first)
    for count, (number, line) in enumerate(numbered, 1):
        check_stored(count * width)
        if line.count(separator) == width - 1 and not line.count('"') % 2 and separator != " ":
            continue
        fields = next(_reader(chain([line], (later for _, later in numbered)), separator), [])
        if (len(fields) < least and any(map(str.strip, fields))) or any(map(str.strip, fields[width:])):
            raise ValueError(
                f"line {number} ({line.strip()[:40]!r}) has {len(fields)} field{'s' * (len(fields) > 1)} "
                f"where the table has {width}; the separator was taken to be {separator!r}"
            )


def _reader(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    if separator == " ":
        lines = (line.strip() + "\n" for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _tidied(fields: list[str], line: str) -> list[str]:
    """Spaces inside quotes are kept, so that results can be joined to the same file by column name."""
    tidied = {field: tidy(field) for field in set(fields)}
    kept = {field for field, text in tidied.items() if text and field != field.strip() and f'"{field}"' in line}
    return [field if field in kept else tidied[field] for field in fields]


def _split(sample: list[str], separator: str) -> Head:
    head, reader = Head([], [], separator), _reader(sample, separator)
    try:
        for fields in reader:
            end = reader.line_num  # type: ignore[attr-defined]
            if any(row := _tidied(fields, sample[end - 1])):
                head.rows.append(row)
                head.ends.append(end)
    except csv.Error:  # under the wrong separator, a long line is one field that is too long
        return Head([], [], separator)
    return head
