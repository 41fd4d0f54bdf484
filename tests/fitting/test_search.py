"""What `fit` chooses, and what it states about the result."""

import _thread
import itertools
import types

import numpy as np
import pytest
import torch
from sklearn.datasets import load_diabetes
from sklearn.linear_model import RidgeCV

import osculant
from osculant.fitting import budget, schedules
from osculant.fitting.dataset import Dataset
from osculant.fitting.kinds import KINDS, Kind
from osculant.fitting.kinds.smooth import Smooth

pytestmark = pytest.mark.filterwarnings("ignore::osculant.errors.OutsideDomainWarning")


def fit(*arguments, **options):
    return osculant.fit(*arguments, **{"quick": True, "quiet": True} | options)


def figure(model, start):
    return next(each for each in model.figures if each.name.startswith(start))


def rms(gaps):
    return np.sqrt(np.mean(gaps**2))


@pytest.fixture
def ticking(monkeypatch):
    """A clock that gains a millisecond each time that it is read."""
    ticks = itertools.count()
    monkeypatch.setattr(budget, "time", types.SimpleNamespace(monotonic=lambda: next(ticks) / 1e3))
    return ticks


@pytest.mark.parametrize("seconds", [None, 0.01])
def test_a_noisy_table_is_fitted_as_well_as_by_ridge_even_in_a_hurry(seconds, ticking):
    x, y = load_diabetes(return_X_y=True, scaled=False)
    model, ridge = (
        fit(x[:300], y[:300], quick=False, seconds=seconds),
        RidgeCV().fit(x[:300], y[:300]),
    )
    assert rms(model(x[300:]) - y[300:]) < 1.05 * rms(ridge.predict(x[300:]) - y[300:])


def test_pure_noise_gives_nearly_a_constant():
    x, y = np.hsplit(np.random.default_rng(0).normal(size=(120, 5)), [4])
    assert fit(x, y, kind="smooth", quick=False)(x).std() < 0.3


def test_a_power_law_is_found_through_logarithms(capsys):
    x = np.random.default_rng(0).uniform(1, 3, (60, 3))
    model = fit(x, x.prod(1) / x[:, 0] ** 2.5, quick=False, quiet=False)
    np.testing.assert_allclose(osculant.convert(model, x).best(x), model(x), 1e-6)
    assert (
        model.description.startswith("Linear")
        and "logarithms of x1, x2, x3, y" in capsys.readouterr().err
    )
    jet = osculant.derivatives(model, x, order=1, compiled=False)
    np.testing.assert_allclose(jet.gradient * x / jet.value[:, None], [[-1.5, 1, 1]] * 60, 1e-4)


def test_a_log_that_would_leave_a_gap_near_zero_is_not_taken():
    x = (np.arange(250) + 0.5) / 250
    y, slope = np.sin(12 * x) * x * x, 12 * np.cos(12 * x) * x * x + 2 * x * np.sin(12 * x)
    model = fit(x, y, slope, quick=False, members=1)
    assert abs(model([1e-6])[0]) < 1e-4


def test_a_target_alone_can_be_logged():
    x = np.random.default_rng(0).uniform(0, 1, (150, 3))
    model = fit(x, np.exp(x @ [0.3, -0.4, 0.2]), quick=False)
    np.testing.assert_allclose(model(x / 2), np.exp(x @ [0.15, -0.2, 0.1]), 1e-7)


def test_a_far_better_recipe_chooses_the_logarithms_again(monkeypatch):
    """The first recipe barely trains, so it keeps the likeliest choice, which is no logarithms."""
    paths = schedules.Continuation(1e3, 1.0, 1, 1), schedules.Continuation(1e-9, 0.1, 2, 5)
    recipes = [Smooth(paths[0], (), "silu", scout=True), Smooth(paths[1], (), "silu")]
    monkeypatch.setitem(KINDS, "smooth", Kind(lambda rows: recipes))
    x = np.random.default_rng(0).uniform(1, 2, (100, 2))
    model = fit(x, x[:, 0] / x[:, 1], kind="smooth", quick=False)
    np.testing.assert_allclose(model(x), x[:, 0] / x[:, 1], 1e-6)


def test_blur_keeps_sine_features_from_following_noise(monkeypatch):
    random = np.random.default_rng(0)
    x = random.uniform(-1, 1, (200, 2))
    y, errors = x[:, 0] + 0.1 * random.normal(size=200), []
    for blur in (0.0, 0.3):
        schedule = schedules.Descent(300, 0.0, size=64, blur=blur)
        recipe = Smooth(schedule, (16, 8), "silu", frequencies=(4.0, 8.0))
        monkeypatch.setitem(KINDS, "smooth", Kind(lambda rows, recipe=recipe: [recipe]))
        monkeypatch.setattr(schedules.Descent, "_STAGES", 1)
        model = fit(x, y, kind="smooth", quick=False)
        errors.append(rms(osculant.derivatives(model, x, 1, compiled=False).gradient - [1, 0]))
    assert errors[1] < 0.5 * errors[0]


def test_the_stated_error_and_interval_hold_on_new_rows():
    random = np.random.default_rng(0)
    x = random.uniform(-1, 1, (8000, 2))
    y = np.exp(x[:, 0] * x[:, 1] + 2 * x[:, 0] + 0.1 * random.normal(size=len(x)))
    model, new = fit(x[:5000], y[:5000]), slice(5000, None)
    found = 100 * rms(model(x[new]) / y[new] - 1)
    assert found < 11 and figure(model, "validation RMSPE").value == pytest.approx(found, rel=0.12)
    lower, upper = (model.companions[end](x[new]) for end in ("lower", "upper"))
    assert 0.87 < np.mean((lower < y[new]) & (y[new] < upper)) < 0.93


def test_a_small_share_of_held_out_rows_is_never_trained_on(monkeypatch):
    monkeypatch.setattr("osculant.fitting.dataset.MOST_HELD_OUT", 4)
    x = np.linspace(-1, 1, 100)
    assert figure(fit(x, x), "validation RMSE").detail.endswith("; 4 held-out rows")


def test_groups_expose_an_error_that_random_rows_hide():
    random = np.random.default_rng(0)
    groups = np.repeat(np.arange(20), 10)
    x, y = random.normal(size=(20, 4))[groups], random.normal(size=20)[groups]
    by_rows, by_groups = (figure(fit(x, y, groups=g), "validation RMSE") for g in (None, groups))
    assert by_groups.value > 5 * by_rows.value and "2 whole groups" in by_groups.detail


def test_folds_are_disjoint_and_part_no_group():
    groups = np.random.default_rng(0).zipf(1.5, 300)
    data = Dataset(*np.zeros((2, 300, 1)), (), (), True, np.ones(300), groups=groups)
    folds = data.folds(0.15, 3, np.random.default_rng(1))
    assert len(folds) == 3 and np.sum(folds, axis=0).max() == 1
    assert all(not set(groups[fold]) & set(groups[~fold]) for fold in folds)


def test_weights_set_the_mean():
    x, high = np.linspace(0, 1, 200), np.arange(200) % 2
    assert fit(x, high, weights=1 + 8 * high)(x).mean() == pytest.approx(0.9, abs=0.04)


def test_the_seed_alone_decides_the_model(monkeypatch):
    short = [Smooth(schedules.Descent(30), (size, 4), "silu") for size in (4, 5)]
    monkeypatch.setitem(KINDS, "smooth", Kind(lambda rows: short))
    x = np.random.default_rng(0).normal(size=(30, 2))
    options, threads = {"kind": "smooth", "quick": False, "members": 2}, torch.get_num_threads()
    state, results = torch.get_rng_state(), []
    for seed, count in ((1, 1), (1, 2)):
        torch.set_num_threads(count)
        with torch.no_grad():
            results.append(fit(x, np.sin(x[:, 0]), seed=seed, **options)(x))
        assert torch.get_num_threads() == count
    torch.set_num_threads(threads)
    np.testing.assert_array_equal(*results)
    assert (fit(x, x[:, 0], seed=1)(x) != fit(x, x[:, 0], seed=2)(x)).all()
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("rows", [200, 3000])
def test_the_time_limit_is_kept(rows, ticking, capsys):
    x = np.random.default_rng(0).normal(size=(rows, 2))
    model = fit(x, x[:, 0] - x[:, 1], seconds=0.4, quick=False, quiet=False)
    assert next(ticking) < 500 and "time limit cut the fit short" in capsys.readouterr().err
    assert rms(model(x) - x[:, 0] + x[:, 1]) < 0.3


def test_ctrl_c_keeps_the_best_model_so_far(monkeypatch, capsys):
    calls, evidence = itertools.count(), schedules.evidence_decay

    def interrupting(*arguments):
        if next(calls) == 8:
            _thread.interrupt_main()
        return evidence(*arguments)

    monkeypatch.setattr(schedules, "evidence_decay", interrupting)
    x = np.linspace(-1, 1, 100)
    model = fit(x, np.sin(2 * x), quick=False, quiet=False)
    assert "Ctrl-C cut the fit short" in capsys.readouterr().err
    assert rms(model(x) - np.sin(2 * x)) < 0.02


def test_the_domain_has_a_margin_that_never_crosses_zero():
    ramp = np.linspace(0, 1, 50)
    x = np.c_[2 * ramp - 1, 1 + 100 * ramp, -ramp, 10 ** (4 * ramp), 0 * ramp + 0.1]
    model = fit(x, ramp)
    domain = model.domains["x"]
    np.testing.assert_allclose(domain.low, [-1.2, 0, -1.1, 10**-0.4, 0.1], 1e-6)
    np.testing.assert_allclose(domain.high, [1.2, 111, 0, 10999.9, 0.1], 1e-6)
    np.testing.assert_array_equal(domain.calibrated, [x.min(0), x.max(0)])
    assert not model.outside(x.astype(np.float32)).any() and model.outside(2 * x).all()


@pytest.mark.parametrize("size", [1e-150, 1e150, 0])
def test_extreme_and_constant_targets(size):
    x = np.linspace(-1, 1, 30)
    np.testing.assert_allclose(fit(x * 1e100, x * size)(x * 1e100), x * size, atol=0.01 * size)
