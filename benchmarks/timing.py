"""Timing, peak memory and tables for the benchmarks."""

import os
import platform
import threading
import time

import pandas as pd
import psutil


def timed(function, repeats=5):
    """The result, and the median seconds of `repeats` calls after one call to warm up."""
    time.sleep(0.2)  # lets the threads of whatever ran before stop spinning
    result, seconds = function(), []
    for _ in range(repeats):
        start = time.perf_counter()
        result = function()
        seconds.append(time.perf_counter() - start)
    return result, sorted(seconds)[len(seconds) // 2]


def once(function):
    start = time.perf_counter()
    return function(), time.perf_counter() - start


def extra_memory(function):
    """The most bytes by which the process grows during the call, sampled every millisecond."""
    process, done = psutil.Process(), threading.Event()
    readings = [process.memory_info().rss]

    def watch():
        while not done.wait(0.001):
            readings.append(process.memory_info().rss)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        function()
    finally:
        done.set()
        watcher.join()
    return max(readings) - readings[0]


def show(title, rows):
    print(f"\n{title} ({os.cpu_count()} cores, {platform.machine()})")
    print(pd.DataFrame(rows).to_string(index=False, float_format="{:.4g}".format, na_rep="-"), flush=True)
