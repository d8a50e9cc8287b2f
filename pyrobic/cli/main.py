"""The entry point of the ``pyrobic`` command."""

from __future__ import annotations

import argparse
from pathlib import Path

import pyrobic


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="pyrobic")
    command = parser.add_subparsers(required=True).add_parser("fit")
    command.add_argument("file")
    command.add_argument("--family", required=True)
    command.add_argument("--classes", type=lambda text: tuple(map(int, text.split("x"))))
    command.add_argument("--out", type=Path, default=Path("pyrobic-results"))
    args = parser.parse_args(argv)
    fit = pyrobic.fit(pyrobic.read(args.file), args.family, args.classes)
    args.out.mkdir(parents=True, exist_ok=True)
    for name, table in {"rows": fit.row_table(), "cols": fit.col_table(), "blocks": fit.block_table()}.items():
        table.to_csv(args.out / f"{name}.csv", index=False)
    print(fit.summary())
    return 0
