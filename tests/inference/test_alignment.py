import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import pyrobic
from pyrobic.inference.alignment import adjusted_rand_index, aligned, matching
from tests.helpers import ari, planted


@given(st.integers(0, 10_000), st.integers(1, 5))
def test_matching_is_the_best_of_all_orders(seed, count):
    phi = torch.tensor(np.random.default_rng(seed).dirichlet(np.ones(count), (4, 9))).mT
    reference, batch = phi[0], phi[1:]
    for one, order in zip(batch, matching(reference, batch), strict=True):
        best = max(itertools.permutations(range(count)), key=lambda order: float((reference * one[list(order)]).sum()))
        assert tuple(order.tolist()) == best


@pytest.mark.parametrize("margins", [None, "both"])
def test_aligned_undoes_a_renumbering(margins):
    state = pyrobic.fit(planted("gaussian").y, "gaussian", (3, 2), margins=margins).state
    restored = aligned(state, state.select(torch.tensor([1, 2, 0]), torch.tensor([1, 0])))
    torch.testing.assert_close(restored, state)


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 4)), min_size=1, max_size=30))
def test_adjusted_rand_index_matches_scikit_learn(pairs):
    a, b = np.array(pairs).T
    assert adjusted_rand_index(a, b) == pytest.approx(ari(a, b))
