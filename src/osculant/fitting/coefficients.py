"""A fitted model's derivatives in units of order one, and how well its members agree on them."""

import math
from dataclasses import replace

import numpy as np

from osculant.differentiation import derivatives
from osculant.fitting.assembly import assemble
from osculant.fitting.dataset import Dataset
from osculant.fitting.ensemble import Ensemble

NEGLIGIBLE = 1e-6  # A difference in these units that float32 could hardly show.
_MOST_COMPARED, _MOST_ENTRIES = 500, 2**20  # Points, and their derivatives in all.


def coefficients(
    ensemble: Ensemble, data: Dataset, points: np.ndarray, order: int
) -> list[np.ndarray]:
    """The gradient and, at order 2, the Hessian, each as (points, targets, distinct entries).

    They are by the numeric columns. Offsets and changes are standardised and, in a logged column,
    shares of its value there, so a power law has constant coefficients.
    """
    model, encoding = assemble(ensemble, replace(data, flat=False)), ensemble.encoding
    exact = derivatives(model.replace(domains={}), points, order, compiled="auto")
    steps = 1 / encoding.inputs.slopes(points)[:, None, encoding.numbers]
    factors = steps * encoding.targets.slopes(exact.value)[:, :, None]
    found = [exact.gradient[..., encoding.numbers] * factors]
    if order == 2:
        left, right = np.triu_indices(len(encoding.numbers))
        hessian = exact.hessian[..., encoding.numbers[left], encoding.numbers[right]]
        found.append(hessian * factors[..., left] * steps[..., right])
    return found


def standard_errors(
    ensemble: Ensemble, data: Dataset, points: np.ndarray, order: int
) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each order, the members' mean `coefficients` on some of the points, and its error.

    Members share their rows and their biases, so the true error tends to be larger. A single member
    gives zero.
    """
    entries = len(data.targets) * len(data.columns) ** order
    count = min(_MOST_COMPARED, max(_MOST_ENTRIES // entries, 1))
    points = points[:: math.ceil(len(points) / count)]
    alone = (replace(ensemble, members=[member]) for member in ensemble.members)
    orders = zip(*(coefficients(each, data, points, order) for each in alone), strict=True)
    others = max(len(ensemble.members) - 1, 1)
    return [(np.mean(each, axis=0), np.std(each, axis=0) / others**0.5) for each in orders]


def size(entries: np.ndarray) -> np.ndarray:
    """The RMS for each target."""
    return np.sqrt(np.mean(entries**2, axis=(0, 2)))
