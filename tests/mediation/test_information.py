import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import lambertw

from triage.information import improvement_bound, mutual_information


@given(st.floats(1e-9, math.log(1000)))
def test_g_is_the_lambert_w_form(v):
    assert improvement_bound(v) == pytest.approx(math.exp(lambertw((v - 1) / math.e).real + 1) - 1, rel=1e-6)


@pytest.mark.parametrize(("v", "g"), [(-1e-9, 0), (0, 0), (1e-300, 0), (1, math.e - 1), (2 * math.log(2) - 1, 1)])
def test_g_at_the_ends_and_where_it_is_known_exactly(v, g):
    assert improvement_bound(v) == pytest.approx(g, abs=1e-12)


def test_information_is_disagreement_and_not_doubt():
    assert mutual_information(np.eye(3), np.full(3, 1 / 3)) == pytest.approx(math.log(3))
    assert mutual_information(np.full((2, 5), 0.5), np.full(5, 0.2)) == pytest.approx(0, abs=1e-7)
    quarter = -(0.25 * math.log(0.25) + 0.75 * math.log(0.75))
    assert mutual_information(np.eye(2), np.array([0.25, 0.75])) == pytest.approx(quarter)
