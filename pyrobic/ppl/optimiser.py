"""The optimiser of ``method="svi"``."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch
from pyro.optim import PyroOptim
from torch import Tensor

from pyrobic.ppl.guide import MeanFieldGuide


class GuideAdam(PyroOptim):
    """Adam with a step size of its own for the memberships' logits, which it also keeps from saturating."""

    def __init__(self, guide: MeanFieldGuide, rate: float, logit_rate: float, least_logit: float) -> None:
        # A short memory and no epsilon to speak of: the gradient of a logit changes by orders of magnitude.
        settings: dict[str, Any] = {"betas": (0.7, 0.95), "eps": 1e-16}
        super().__init__(torch.optim.Adam, settings)
        self.logits = [guide.logits1_unconstrained, guide.logits2_unconstrained]
        others = [p for p in (*guide.model.parameters(), *guide.parameters()) if p not in set(self.logits)]
        groups = [{"params": self.logits, "lr": logit_rate}, {"params": others, "lr": rate}]
        self.adam = torch.optim.Adam(groups, **settings)
        self.least_logit = least_logit

    def __call__(self, params: Iterable[Tensor], *args: Any, **kwargs: Any) -> None:
        for param in params:  # a draw from a very vague posterior can underflow, and then says nothing
            if param.grad is not None:
                param.grad.nan_to_num_(0.0, 0.0, 0.0)
        self.adam.step()
        self.bound_logits(self.least_logit)

    def slow_down(self, factor: float) -> None:
        for group, power in zip(self.adam.param_groups, (0.5, 1.0), strict=True):
            group["lr"] *= factor**power

    @torch.no_grad()
    def bound_logits(self, least: float) -> None:
        for logits in self.logits:
            logits.sub_(logits.amax(-1, keepdim=True)).clamp_min_(least)
