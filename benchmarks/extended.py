"""CAVI against SVI on the extended models of the manual, as whole calls from the same start.

python -m benchmarks.extended
"""

import re
from functools import partial
from pathlib import Path
from unittest import mock

import pyrobic
from benchmarks.timing import once, show, timed

MANUAL = Path(__file__).parent.parent / "docs" / "extending.md"


def examples():
    """The data, the family and the options of each call in the manual that passes a model."""
    with mock.patch.object(pyrobic, "fit", wraps=pyrobic.fit) as fit:
        exec("\n".join(re.findall(r"```python\n(.*?)```", MANUAL.read_text("utf-8"), re.DOTALL)), {})
    return [call for call in fit.call_args_list if "model" in call.kwargs]


def main():
    lines = []
    for (y, family, *counts), options in examples():
        model = options["model"]
        start = pyrobic.fit(y, family, pyrobic.fit(y, family, *counts, **options).n_classes)
        fit = partial(pyrobic.fit, y, family, model=model, init=start)
        (cavi, seconds), (svi, slow) = timed(fit, 3), once(partial(fit, method="svi"))
        name = getattr(model, "func", model).__name__
        lines.append(
            {"model": name, "cavi": seconds, "svi": slow, "ratio": slow / seconds, "nats above": cavi.elbo - svi.elbo}
        )
    show("Seconds of a fit, and CAVI's ELBO against SVI's", lines)


if __name__ == "__main__":
    main()
