"""Draw the manual's pictures from simulated data: ``python docs/images/make.py``."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import pyrobic

HERE = Path(__file__).parent
THETA = [[0.85, 0.1, 0.45], [0.1, 0.8, 0.15], [0.45, 0.1, 0.9], [0.1, 0.4, 0.05]]

y = pyrobic.simulate("bernoulli", THETA, (90, 70), pi1=[0.33, 0.27, 0.22, 0.18], observed_rate=0.97, seed=1).y
fit = pyrobic.fit(y, "bernoulli")

figure = Figure((9.4, 4.2), layout="constrained")
before, after = figure.subplots(1, 2)
fit.plot(after)
mesh = after.collections[0]
before.pcolormesh(np.flipud(y), cmap=mesh.cmap, norm=mesh.norm)
before.set(xlabel="The data", xticks=[], yticks=[])
after.set(xlabel="Sorted into the classes that were found")
figure.get_layout_engine().set(wspace=0.06)
figure.savefig(HERE / "heatmap.png", dpi=130)

weak = pyrobic.fit(y[:, :24], "bernoulli")
figure = Figure((9.5, 6.2), layout="constrained")
axes = figure.subplots(2, 2).ravel()
weak.plot_theta(axes[0])
weak.plot_memberships(axes[1])
weak.plot_selection(axes[2])
pyrobic.fit(y[:, :24], "bernoulli", weak.n_classes, init="dirichlet").plot_trace(axes[3])
figure.savefig(HERE / "pictures.png", dpi=110)
