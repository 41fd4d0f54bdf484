import numpy as np
import pytest
import torch
from sklearn.linear_model import BayesianRidge

from osculant.fitting.observations import Batch
from osculant.fitting.priors import evidence_decay, relevance
from osculant.nn.perceptron import Perceptron


def batch_of(x, y):
    return Batch(torch.tensor(x), torch.tensor(y)[:, None], torch.ones(len(y), 1).double())


@pytest.mark.parametrize("rows", [30, 200])
def test_bayesian_ridge_is_a_fixed_point_of_the_evidence(rows):
    random = np.random.default_rng(0)
    x = random.normal(size=(rows, 24))
    y = x @ random.normal(size=24) + random.normal(size=rows)
    flat = dict.fromkeys(["alpha_1", "alpha_2", "lambda_1", "lambda_2"], 0)
    ridge = BayesianRidge(fit_intercept=False, tol=1e-12, **flat).fit(np.c_[x, np.ones(rows)], y)
    network, decay = Perceptron([24, 1], "sin").double(), ridge.lambda_ / ridge.alpha_ / rows
    torch.nn.utils.vector_to_parameters(torch.tensor(ridge.coef_), network.parameters())
    assert evidence_decay(network, batch_of(x, y), decay) == pytest.approx(decay, rel=1e-6)


def test_relevance_changes_the_weights_and_not_the_function():
    network = Perceptron([3, 4, 1], "sin", generator=torch.Generator().manual_seed(0)).double()
    batch, weight = batch_of(np.eye(3), np.ones(3)), network.hidden[0].weight
    weight.data[:, 0] *= 1e-4
    before, small = network(batch.inputs), weight[:, 0].norm().item()
    with relevance(network, batch, 0.5) as scaled:
        torch.testing.assert_close(network(scaled.inputs), before)
        assert weight[:, 0].norm() > 9 * small
    torch.testing.assert_close(network(batch.inputs), before)
