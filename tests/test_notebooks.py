import subprocess
import sys

import pytest

from tests.helpers import ROOT


@pytest.mark.parametrize("name", sorted(path.stem for path in ROOT.glob("notebooks/*.ipynb")))
def test_the_notebook_runs_at_a_reduced_size(name):
    done = subprocess.run(
        [sys.executable, ROOT / "notebooks" / "run.py", "--quick", name], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
