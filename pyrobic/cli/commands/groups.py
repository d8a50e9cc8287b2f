"""``pyrobic groups``."""

from __future__ import annotations

from argparse import Namespace

from pyrobic.cli.inputs import load_fit, read_annotations, read_for
from pyrobic.cli.outputs import check_free
from pyrobic.cli.parser import UsageError
from pyrobic.cli.results import FILES, write_results


def run(args: Namespace) -> None:
    if not args.files and (args.row_annotations or args.col_annotations):
        raise UsageError("annotations are drawn beside the data: give the file that was fitted too")
    check_free(args.out, FILES, args.overwrite)
    fit = load_fit(args.fit)
    data = read_for(fit, args.files, args) if args.files else None
    fit = fit if data is None else load_fit(args.fit, data)
    write_results(fit.regroup(*args.groups), args, read_annotations(args, data))
