"""Interpolation, differences and statistics at their awkward points."""

import numpy as np
import pytest

import gradscope as gs
from gradscope.errors import AutogradError
from tests.oracle import assert_matches_numpy

KNOTS = np.array([0.0, 1.0, 3.0])


def test_interp_at_a_knot_takes_the_mean_of_the_two_slopes():
    grad = gs.grad(lambda x: np.sum(np.interp(x, KNOTS, [0.0, 4.0, 6.0])))(KNOTS)
    np.testing.assert_allclose(grad, [2.0, 2.5, 0.5])


def test_interp_gives_the_end_knots_to_fp_and_infinities_to_the_ends():
    assert_matches_numpy(lambda fp, left: np.interp([-np.inf, 0, 3, np.inf], KNOTS, fp, left), (3,), ())


def test_interp_with_a_step():
    assert_matches_numpy(lambda fp: np.interp([0.5, 1, 1.5], [0, 1, 1, 2], fp), (4,))


def test_interp_with_unsorted_knots_has_no_gradient():
    with pytest.raises(AutogradError, match="Sort xp"):
        gs.grad(lambda fp: np.interp(0.5, KNOTS[::-1], fp))(np.ones(3))


def test_gradient_along_falling_unsigned_coordinates():
    assert_matches_numpy(lambda f: np.gradient(f, np.array([3, 2, 0], np.uint8)), (3,))


def test_cov_leaves_its_weights_alone():
    frequencies = np.array([1.0, 2.0, 1.0])
    np.cov(gs.tensor(KNOTS), fweights=frequencies, aweights=[1, 2, 3])
    np.testing.assert_array_equal(frequencies, [1, 2, 1])


def test_counts_without_weights_are_plain():
    x = gs.tensor(KNOTS, requires_grad=True)
    assert type(np.histogram(x, 2)[0]) is type(np.bincount(gs.tensor([0, 2]))) is np.ndarray
