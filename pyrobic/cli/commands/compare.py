"""``pyrobic compare``."""

from __future__ import annotations

from argparse import Namespace

import pyrobic
from pyrobic.cli.flags import MODEL
from pyrobic.cli.inputs import library_arguments, read_to_fit, say_what_was_read
from pyrobic.cli.outputs import check_free, staged, write_table

FILES = ("comparison.csv", "comparison.png")


def run(args: Namespace) -> None:
    if args.out:
        check_free(args.out, FILES, args.overwrite)
    data, arguments = read_to_fit(args), library_arguments(args, MODEL)
    comparison = pyrobic.compare(data, args.family, args.classes, args.methods, seeds=args.seeds, **arguments)
    if args.out:
        with staged(args.out, FILES, args.overwrite) as folder:
            table, picture = (folder / name for name in FILES)
            write_table(comparison.table, table)
            comparison.plot().savefig(picture, dpi=150)
    say_what_was_read(args)
    print(comparison)
