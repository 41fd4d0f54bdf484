import numpy as np

from osculant.conversion.compensation import compensated
from osculant.program import Dense

LAYER = Dense(np.array([[1.0, -2, 0], [0, 0, 3], [0, 0, 0]]), np.array([0.5, 0, 7]))


def test_a_distortion_of_the_inputs_is_undone_without_new_weights():
    x = np.random.default_rng(0).normal(size=(200, 3))
    distorted = x @ [[0.9, 0.1, 0], [0, 1.2, 0], [0, 0, 0.8]] + 0.3
    layer = compensated(LAYER, distorted, LAYER.run(x))
    np.testing.assert_allclose(layer.run(distorted), LAYER.run(x), atol=0.01)
    np.testing.assert_array_equal(layer.weight != 0, LAYER.weight != 0)


def test_weights_stay_as_they_are_on_too_few_or_constant_rows():
    x = np.random.default_rng(0).normal(size=(15, 3)) * [1, 1, 0]
    np.testing.assert_array_equal(compensated(LAYER, 2 * x, LAYER.run(x)).weight, LAYER.weight)
