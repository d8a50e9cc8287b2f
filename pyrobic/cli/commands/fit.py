"""``pyrobic fit``."""

from __future__ import annotations

from argparse import Namespace
from pathlib import Path

from pyrobic.cli.inputs import fit_files
from pyrobic.cli.outputs import SAVED_FIT, check_free, staged, write_table
from pyrobic.cli.wording import with_flags

FILES = ("rows.csv", "cols.csv", "blocks.csv", "heatmap.png", "report.html", SAVED_FIT)


def run(args: Namespace) -> None:
    check_free(args.out, FILES, args.overwrite)
    fit = fit_files(args)
    from pyrobic.plots.report import write_heatmap, write_report  # only now, so that a mistake is reported sooner

    with staged(args.out, FILES, args.overwrite) as folder:
        rows, cols, blocks, heatmap, report, saved = (folder / name for name in FILES)
        for table, path in ((fit.row_table(), rows), (fit.col_table(), cols), (fit.block_table(), blocks)):
            write_table(table, path)
        fit.save(saved)
        write_heatmap(fit, heatmap)
        if not args.no_report:
            write_report(fit, report, title=", ".join(Path(file).resolve().name for file in args.files))
    print(with_flags(fit.summary()))
    print(f"\nWrote {', '.join(name for name in FILES if (args.out / name).exists())} in {args.out}")
