"""What ``diagnose`` catches, how often it rings in vain, and what it costs.

python -m benchmarks.diagnosis planted N [FIRST]   # N problems of each kind of structure, numbered from FIRST
python -m benchmarks.diagnosis real DATA_FOLDER

A fit is bad if its adjusted Rand index with the truth is below 0.9 on a side, and it ends over 10 nats below CAVI from
the true labels. It is right if it ends within 1 nat of that or above, and both indices are 0.9 or more.
"""

import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score as ari

import pyrobic
from benchmarks import structures, suite
from benchmarks.timing import show

COUNTS = {"family": "poisson", "margins": "both"}
REAL = {
    **{
        name: {"family": "bernoulli"}
        for name in ["house_votes84", "fraction_subtraction", "fungus_tree", "timss2011_aut"]
    },
    **{name: {"family": "categorical"} for name in ["bfi", "election", "mushroom"]},
    "heart": {"family": "mixed"},
    "srbct": {"family": "gaussian", "margins": "both"},
    **dict.fromkeys(["memmott1999", "cstr", "classic3", "webace", "polblogs", "cellbench_5lines"], COUNTS),
}


def load(folder, name):
    if not (path := Path(folder, name, "matrix.csv")).exists():
        return suite.load(folder, name)[0]
    return np.log(pd.read_csv(path, index_col=0)) if name == "srbct" else pd.read_csv(path, index_col=0)


def costed(work, *arguments, **options):
    began = time.process_time()
    return work(*arguments, **options), time.process_time() - began


def fits_of(problem, seed):
    """Fits that may be right or bad, by how they were made."""
    labels = [np.unique(own, return_inverse=True)[1] for own in problem.labels]
    counts = [int(own.max()) + 1 for own in labels]
    ways = {
        "counts chosen": {},
        "true counts": {"n_classes": counts},
        "one random start": {"n_classes": counts, "init": "dirichlet"},
        "a third of the counts": {"n_classes": [max(1, round(count / 3)) for count in counts]},
        "two classes merged": {"init": [np.maximum(own - 1, 0) for own in labels]},
        "true labels": {"init": labels},
    }
    common = {"margins": problem.margins, "seed": seed}
    return {way: costed(pyrobic.fit, problem.y, problem.family, **common, **own) for way, own in ways.items()}


def planted(n, first=0):
    rows = []
    for kind in structures.KINDS + structures.UNSEEN:
        for number in range(int(first), int(first) + int(n)):
            fits = fits_of(problem := structures.draw(kind, number), number)
            truth = fits.pop("true labels")[0]
            for way, (fit, seconds) in fits.items():
                gap = truth.elbo - fit.elbo
                agreement = min(map(ari, problem.labels, (fit.row_labels, fit.col_labels)))
                state = (
                    "bad" if agreement < 0.9 and gap > 10 else "right" if agreement >= 0.9 and gap < 1 else "between"
                )
                diagnosis, cost = costed(pyrobic.diagnose, fit)
                row = {
                    "kind": kind.__name__,
                    "number": number,
                    "way": way,
                    "state": state,
                    "gap": gap,
                    "ARI": agreement,
                }
                failed = ", ".join(check.name for check in diagnosis.failed)
                rows.append(row | {"flagged": not diagnosis.ok, "failed": failed, "cost": cost / seconds})
    table = pd.DataFrame(rows)
    for by in ("state", ["state", "way"]):
        show("Share flagged", table.groupby(by)["flagged"].agg(["size", "mean"]).reset_index().to_dict("records"))
    costs = table.groupby("way")["cost"].describe(percentiles=[0.5, 0.9])[["50%", "90%", "max"]]
    show("Time over the fit's", costs.reset_index().to_dict("records"))
    wrong = table[(table["state"] != "between") & (table["flagged"] == (table["state"] == "right"))]
    print(wrong.drop(columns=["flagged", "cost"]).round(2).to_string(index=False))


def real(folder):
    rows = []
    for name, options in [*REAL.items(), ("classic3", COUNTS | {"n_classes": (3, 12)})]:
        fit, seconds = costed(pyrobic.fit, load(folder, name), **options)
        diagnosis, cost = costed(pyrobic.diagnose, fit)
        verdicts = {name: "ok" if verdict.ok else "FAIL" for name, verdict in diagnosis.verdicts.items()}
        row = {"data": name, "classes": fit.n_classes, **verdicts, "time / fit": cost / seconds}
        rows.append(row | {"next step": diagnosis.next_step})
    show("Default fits", rows)


if __name__ == "__main__":
    warnings.simplefilter("ignore", pyrobic.FitWarning)
    for family in structures.FAMILIES:  # loads the code
        y = np.random.default_rng(0).integers(0, 2, (40, 30))
        pyrobic.diagnose(pyrobic.fit(y, family, (2, 2)))
    {"planted": planted, "real": real}[sys.argv[1]](*sys.argv[2:])
