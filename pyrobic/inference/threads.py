"""Keeping small problems on one thread."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from pyrobic.data.data import Data

SMALL_CELLS, SMALL_LINES = 1 << 20, 5000
"""Up to this size an operation takes about as long as handing it to other threads."""


@contextmanager
def threads_for(data: Data) -> Iterator[None]:
    """On small data, thousands of tiny operations gain nothing from threads, and each stalls if a core is busy.

    The count is put back afterwards. Only the main thread changes it, so that concurrent fits cannot leave it wrong.
    """
    count = torch.get_num_threads()
    small = data.cells.stored <= SMALL_CELLS and sum(data.shape) <= SMALL_LINES
    if count == 1 or not small or threading.current_thread() is not threading.main_thread():
        yield
        return
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(count)
