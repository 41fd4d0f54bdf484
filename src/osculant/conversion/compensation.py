"""Refit a dense layer so that it makes up for the errors of the polynomials that it reads."""

import numpy as np

from osculant.program import Dense

_RIDGE = 1e-3  # Of the inputs' mean variance. It keeps the weights near the original ones.
_ROWS_A_WEIGHT = 10  # With fewer, the change would suit those rows alone.


def compensated(layer: Dense, inputs: np.ndarray, wanted: np.ndarray) -> Dense:
    """Return the layer that maps the rows of `inputs` nearest to those of `wanted`.

    Zero weights stay zero, so an ensemble keeps the sparsity that makes it cheap to encrypt.
    """
    centred, gaps = inputs - inputs.mean(axis=0), wanted - layer.run(inputs)
    gram, pulls = centred.T @ centred, centred.T @ gaps
    weight = layer.weight.astype(np.float64)
    patterns, owners = np.unique(weight != 0, axis=0, return_inverse=True)
    for number, reads in enumerate(patterns):
        block, units = gram[np.ix_(reads, reads)], owners.ravel() == number
        if np.trace(block) > 0 and len(inputs) >= _ROWS_A_WEIGHT * len(block):
            block += np.eye(len(block)) * _RIDGE * np.trace(block) / len(block)
            weight[np.ix_(units, reads)] += np.linalg.solve(block, pulls[np.ix_(reads, units)]).T
    return Dense(weight, np.mean(wanted - inputs @ weight.T, axis=0))
