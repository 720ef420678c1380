"""The choice of operator. tests/models/test_covariates.py covers matrices that vary."""

import numpy as np
import pytest

from emlab.chain.operators import Dense, Edges, fixed_moves
from tests.chain.routes import either
from tests.chain.test_fast_paths import assert_exact, small_segments  # noqa: F401
from tests.examples import random_model


@pytest.mark.parametrize("lengths", [[30, 1, 0, 7], [9000, 3000]])
def test_a_sparse_chain_in_any_numbering_takes_the_list_of_moves(lengths):
    banded = random_model(0, "diag", k=37, structure="banded")
    model = banded.permute(np.random.default_rng(1).permutation(37))
    assert type(fixed_moves(banded.start, banded.transition).forward) is Dense
    assert type(fixed_moves(model.start, model.transition).forward) is Edges
    assert_exact(model, model.sample(lengths, seed=2)[0], lengths, route=either)
