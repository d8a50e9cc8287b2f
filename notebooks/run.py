"""Rerun the notebooks in place, or check them at a reduced size."""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path

import nbformat
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError, CellTimeoutError, DeadKernelError

HERE = Path(__file__).resolve().parent

CELL_SECONDS = 600
"""A cell that takes this long has hung, even on a busy machine."""

MAX_BYTES = 1_000_000
"""Repository browsers stop showing notebooks that are much larger."""

ENVIRONMENT = {
    "MPLBACKEND": "module://matplotlib_inline.backend_inline",
    "TQDM_DISABLE": "1",
    # Importing Pyro without ipywidgets warns, and so does importing ArviZ 0.23. Any other warning fails the run.
    "PYTHONWARNINGS": "ignore:IProgress not found,ignore::FutureWarning:arviz",
}

METADATA = {
    "kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"},
    "language_info": {"name": "python"},
}


def execute(path, quick):
    """The notebook with new outputs, and with no metadata about this machine or this run."""
    notebook = nbformat.read(path, as_version=4)
    environment = os.environ | ENVIRONMENT | {"PYROBIC_QUICK": "1" if quick else "0"}
    with tempfile.TemporaryDirectory() as folder:
        # With no directories to search, "python3" is this interpreter and not a kernel that the user has registered.
        kernel = AsyncKernelManager(kernel_name="python3", kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
        if os.name == "posix":  # local sockets, so that no port is opened
            kernel.transport, kernel.ip = "ipc", str(Path(folder, "kernel"))
        client = NotebookClient(notebook, kernel, timeout=CELL_SECONDS, record_timing=False, coalesce_streams=True)
        client.shutdown_kernel = "immediate"  # unloading torch takes a second
        client.execute(cwd=HERE, env=environment, cleanup_kc=True)
    notebook.metadata = nbformat.from_dict(METADATA)
    return notebook


def faults(notebook):
    """What makes a notebook that ran to its end unfit to commit."""
    for cell in notebook.cells:
        for output in cell.get("outputs", []):
            if output.get("name") == "stderr":
                yield f"cell {cell.execution_count} wrote to stderr:\n{output.text}"
    if (size := len(nbformat.writes(notebook).encode())) > MAX_BYTES:
        yield f"it has {size:,} bytes, past the limit of {MAX_BYTES:,}"


def rerun(path, quick):
    """Run one notebook and return its faults. Only a full run without any replaces the file."""
    try:
        notebook = execute(path, quick)
    except (CellExecutionError, CellTimeoutError, DeadKernelError) as error:
        return [str(error)]
    found = list(faults(notebook))
    if not found and not quick:
        nbformat.write(notebook, path)
    return found


def main():
    notebooks = {path.stem: path for path in sorted(HERE.glob("*.ipynb"))}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"by default all of: {', '.join(notebooks)}")
    parser.add_argument("--quick", action="store_true", help="run at a reduced size and write nothing")
    arguments = parser.parse_args()
    names = [Path(name).stem for name in arguments.names] or list(notebooks)
    if unknown := [name for name in names if name not in notebooks]:
        parser.error(f"no notebook is named {unknown[0]!r}: choose from {', '.join(notebooks)}")
    failed = False
    for name in names:
        start = time.perf_counter()
        found = rerun(notebooks[name], arguments.quick)
        print(f"{name}: {'FAILED' if found else 'ok'} in {time.perf_counter() - start:.0f} s", flush=True)
        for fault in found:
            print(fault, file=sys.stderr)
        failed |= bool(found)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
