"""The state of a run. Any leading dimension holds a batch of runs, which then advance together.

Axis 0 holds the rows, and axis ``t + 1`` the columns of table ``t``. Where each column is a class of its own, there is
nothing to infer of that axis. Its state is then that of a single class, although its blocks are one for each column.
"""

from __future__ import annotations

from collections.abc import Callable
from operator import itemgetter
from typing import Any, NamedTuple

from torch import Tensor

ABSENT = 1e-300
"""The prior concentration of a class that only pads a run to the size of its batch.

Its log-probability is then about -1e300, so it gains no member and adds nothing to the ELBO.
"""


class Members(NamedTuple):
    """What is believed of each line of one axis."""

    phi: Tensor  # (..., J, lines)
    margins: tuple[Any, ...]  # for each table on the axis: the params (..., Q, J, lines) of its margins, or None

    def map(self, function: Callable[[Tensor], Tensor]) -> Members:
        return Members(function(self.phi), tuple(None if one is None else function(one) for one in self.margins))

    def select(self, classes: Any) -> Members:
        return self.map(lambda array: array[..., classes, :])

    def take(self, lines: Any) -> Members:
        return self.map(lambda array: array[..., lines])


class AxisState(NamedTuple):
    members: Members
    pi: Tensor  # (..., J): the class proportions, or under a prior their Dirichlet concentration
    prior: Tensor  # (..., J): the prior's concentration
    regression: Tensor | None = None  # (..., J, terms + 1), if covariates predict the class

    def with_arrays(self, members: Members, function: Callable[[Tensor], Tensor]) -> AxisState:
        regression = None if self.regression is None else function(self.regression)
        return AxisState(members, function(self.pi), function(self.prior), regression)

    @property
    def phi(self) -> Tensor:
        return self.members.phi

    @property
    def present(self) -> Tensor:
        return self.prior > ABSENT


class Blocks(NamedTuple):
    """One table's blocks."""

    params: Tensor  # (..., J1, J2, ...): theta, or its posterior
    eta: Tensor  # (..., J1, J2, S)
    stats: Tensor  # (..., J1, J2, S)
    residual: float = 0.0  # the log-likelihood that the statistics miss, where a family's are not exact

    def map(self, function: Callable[[Tensor], Tensor]) -> Blocks:
        return Blocks(function(self.params), function(self.eta), function(self.stats), self.residual)

    def select(self, rows: Any, cols: Any) -> Blocks:
        return self.map(lambda array: array[rows][:, cols])


class State(NamedTuple):
    axes: tuple[AxisState, ...]
    blocks: tuple[Blocks, ...]

    @property
    def members(self) -> tuple[Members, ...]:
        return tuple([axis.members for axis in self.axes])

    @property
    def counts(self) -> tuple[int, ...]:
        """The number of classes on each axis."""
        return tuple([axis.pi.shape[-1] for axis in self.axes])

    def blocks_on(self, axis: int) -> tuple[Blocks, ...]:
        return self.blocks[axis - 1 : axis] if axis else self.blocks

    def with_axis(self, axis: int, state: AxisState) -> State:
        return State(replaced(self.axes, axis, state), self.blocks)

    def with_members(self, axis: int, members: Members) -> State:
        return self.with_axis(axis, self.axes[axis]._replace(members=members))

    def with_blocks(self, table: int, blocks: Blocks) -> State:
        return State(self.axes, replaced(self.blocks, table, blocks))

    def map(self, function: Callable[[Tensor], Tensor]) -> State:
        """Apply ``function`` to every array."""
        axes = [own.with_arrays(own.members.map(function), function) for own in self.axes]
        return State(tuple(axes), tuple([blocks.map(function) for blocks in self.blocks]))

    def where(self, kept: Tensor, other: State) -> State:
        """A batch with the runs that are not ``kept`` taken from another."""
        arrays: list[Tensor] = []
        other.map(lambda array: arrays.append(array) or array)  # type: ignore[func-returns-value]
        return self.map(lambda array: array.where(kept.view(-1, *[1] * (array.ndim - 1)), arrays.pop(0)))

    def select(self, *classes: Tensor) -> State:
        """A single run's state with these classes of each axis, in this order."""
        pairs = zip(self.axes, classes, strict=True)
        axes = [own.with_arrays(own.members.select(kept), itemgetter(kept)) for own, kept in pairs]
        cols = [kept if count > 1 else slice(None) for kept, count in zip(classes[1:], self.counts[1:], strict=True)]
        return State(
            tuple(axes), tuple([one.select(classes[0], at) for one, at in zip(self.blocks, cols, strict=True)])
        )

    def run(self, index: int) -> State:
        """One run of a batch, without its padding."""
        state = self.map(lambda array: array[index])
        return state.select(*(axis.present.nonzero()[:, 0] for axis in state.axes))


def facing(side: int, blocks: Tensor) -> Tensor:
    """Turn (..., J1, J2, S) so that the classes of ``side`` come first, or turn it back."""
    return blocks.transpose(-3, -2) if side else blocks


def replaced(items: tuple[Any, ...], at: int, item: Any) -> tuple[Any, ...]:
    return (*items[:at], item, *items[at + 1 :])


def line_dot(first: Tensor, second: Tensor) -> Tensor:
    """The sum of the products along the last dimension. Unlike ``vecdot`` it makes no array of those products."""
    return (first.unsqueeze(-2) @ second.unsqueeze(-1))[..., 0, 0]
