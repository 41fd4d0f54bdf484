"""Learned derivatives against the true ones, and the read-outs that give them."""

import _thread
import time

import numpy as np
import pytest
import torch
from torch.func import jacrev

import osculant
from osculant.fitting import read_out
from osculant.fitting.kinds import KINDS, Kind, taylor
from osculant.fitting.kinds.smooth import Smooth
from osculant.fitting.schedules import Continuation

pytestmark = pytest.mark.filterwarnings("ignore::osculant.errors.OutsideDomainWarning")


def use(monkeypatch, widths, activation="silu"):
    recipe = Smooth(Continuation(1e-5, 0.2, 5), widths, activation, 0.5, members=3)
    kind = Kind(lambda rows: [recipe], taylor.learn_derivatives, taylor.check)
    monkeypatch.setitem(KINDS, "taylor", kind)
    monkeypatch.setattr(taylor, "_POINTS", 3000)


def both(model, rows):
    return (osculant.derivatives(model, rows, method=each) for each in ("learned", "exact"))


@pytest.mark.parametrize("activation", ["silu", "sin"])
def test_in_eight_inputs_they_are_nearly_as_good_as_the_exact_ones(monkeypatch, activation):
    def function(x):
        return x[0] * x[1] ** 2 / (x[2] + x[3] * x[4]) + (x[5] * x[6]).sqrt() + x[7]

    use(monkeypatch, (8, 8), activation)
    x, fresh = torch.tensor(np.random.default_rng(0).uniform(1, 2, (2, 200, 8)))
    model = osculant.fit(x.numpy(), function(x.T).numpy(), kind="taylor", quiet=True)
    learned, exact = both(model, fresh.numpy().astype(np.float32))
    for name, by in (("gradient", jacrev), ("hessian", lambda f: jacrev(jacrev(f)))):
        truth = torch.vmap(by(function))(fresh).numpy()
        errors = [np.linalg.norm(getattr(jet, name) - truth) for jet in (learned, exact)]
        assert errors[0] < 2 * errors[1] < 0.3 * np.linalg.norm(truth)
    np.testing.assert_array_equal(learned.hessian, learned.hessian.swapaxes(1, 2))


def test_logarithms_categories_and_constants_are_undone_exactly(monkeypatch):
    """A linear model's coefficients are constants, so any gap is a fault in the chain rule."""
    use(monkeypatch, ())
    random = np.random.default_rng(0)
    table = {"hull": random.choice(["fine", "full"], 200), "a": np.exp(random.normal(size=200))}
    table |= {"fixed": np.full(200, 3.0), "b": random.normal(size=200) * 50}
    table["c"] = 1e4 * np.exp(random.normal(size=200))
    line = 0.7 * np.log(table["a"] / table["c"] ** 2) + table["b"] / 90 + (table["hull"] == "fine")
    targets = {"power": np.exp(line), "line": line + 12, "none": np.full(200, -2.0)}
    model = osculant.fit(table | targets, target=list(targets), kind="taylor", quiet=True)
    learned, exact = both(model, table)
    assert abs(exact.hessian[:, :2, 1, 1]).min() > 0 and exact.hessian[:, 0, 1, 3].all()
    for name in ("value", "gradient", "hessian"):
        np.testing.assert_allclose(getattr(learned, name), getattr(exact, name), 1e-7, 1e-11)


def test_trained_units_make_up_for_a_poor_read_out(monkeypatch):
    monkeypatch.setattr(read_out, "MOST_UNITS", 2)
    x = np.linspace(-3, 3, 100)
    model = osculant.fit(x, np.sin(2 * x), kind="taylor", quick=True, quiet=True)
    learned, exact = both(model, x)
    np.testing.assert_allclose(learned.gradient, exact.gradient, atol=0.02)


def test_ctrl_c_during_a_read_out_keeps_the_model(monkeypatch, capsys):
    solve, signals = read_out.least_squares, [_thread.interrupt_main]

    def interrupted(units, wanted):
        if signals:
            signals.pop()()
            time.sleep(0.3)
        return solve(units, wanted)

    monkeypatch.setattr(read_out, "least_squares", interrupted)
    x = np.linspace(-1, 1, 50)
    model = osculant.fit(x, x * x, kind="taylor", quick=True)
    assert "Ctrl-C cut the fit short" in capsys.readouterr().err
    np.testing.assert_allclose(next(both(model, x)).gradient.ravel(), 2 * x, atol=0.05)


def test_a_read_out_does_not_lean_on_what_float32_loses():
    x = np.random.default_rng(0).normal(size=(500, 2))
    units = np.c_[x[:, 0], x[:, 0] + 1e-9 * x[:, 1], np.ones(500)]
    layer = read_out.least_squares(units, np.c_[3 * x[:, 0] + 5, 1e-5 * x[:, 1]])
    np.testing.assert_allclose(layer.run(units)[:, 0], 3 * x[:, 0] + 5, atol=1e-7)
    assert abs(layer.weight).max() < 2
