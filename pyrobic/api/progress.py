"""A progress bar for long work."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from pyrobic.meter import Meter

QUIET_SECONDS = 2.0
"""Work that ends sooner than this shows no bar unless one was asked for."""


@contextmanager
def progress_bar(meter: Meter, progress: bool | None, label: str) -> Iterator[None]:
    """Show the passes over the data. A search has no known length, so the bar counts up."""
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    if not (watched if progress is None else progress):
        yield
        return
    from tqdm import tqdm

    layout = "{desc}: {n:,.0f} passes over the data [{elapsed}{postfix}]"
    delay = 0.0 if progress else QUIET_SECONDS
    with tqdm(desc=label, bar_format=layout, delay=delay, leave=False, miniters=0) as bar:

        def show(passes: float) -> None:
            bar.set_postfix_str(meter.stage, refresh=False)
            bar.update(passes)

        meter.listener = show
        try:
            yield
        finally:
            meter.listener = None
