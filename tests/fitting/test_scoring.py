"""The errors that a model states: from further folds, and from its members' scatter."""

import numpy as np
import pytest

import osculant
from osculant.fitting import ensemble
from osculant.fitting.kinds import KINDS, Kind
from osculant.fitting.kinds.smooth import Smooth
from osculant.fitting.schedules import Continuation
from osculant.fitting.training import Member

pytestmark = pytest.mark.filterwarnings("ignore::osculant.errors.OutsideDomainWarning")


@pytest.fixture(autouse=True)
def one_short_recipe(monkeypatch):
    recipe = Smooth(Continuation(1e-4, 1.0, 1, 25), (10, 6), "tanh", members=3)
    monkeypatch.setitem(KINDS, "auto", Kind(lambda rows: [recipe]))


def stated(model):
    return {each.name.removesuffix(" of y"): each for each in model.figures}


def noisy(rows, noise=0.3, seed=0):
    random = np.random.default_rng(seed)
    x = random.uniform(-1, 1, (rows, 3))
    return x, np.sin(2 * x[:, 0]) + x[:, 1] * x[:, 2] + noise * random.normal(size=rows)


def test_further_folds_are_predicted_by_networks_that_never_saw_them():
    """These networks overfit, so any row that they had seen would have far too small an error."""
    (x, y), (fresh, truth) = noisy(150), noisy(5000, seed=1)
    model = osculant.fit(x, y, quiet=True)
    error, figure = np.std(model(fresh) - truth), stated(model)["validation RMSE"]
    assert np.std(model(x) - y) < 0.5 * error
    assert "90 held-out rows from 6 folds" in figure.detail
    assert figure.value == pytest.approx(error, rel=0.25)
    lower, upper = (model.companions[end](fresh) for end in ("lower", "upper"))
    assert 0.83 < np.mean((lower < truth) & (truth < upper)) < 0.97


@pytest.mark.parametrize(
    ("rows", "options", "text"),
    [
        (600, {}, "180 held-out rows from 3 folds"),
        (1500, {}, "150 held-out rows,"),
        (1500, {"groups": np.arange(1500) % 200}, "whole groups from 3 folds"),
        (150, {"quick": True}, "15 held-out rows,"),
    ],
)
def test_folds_are_added_only_until_they_hold_enough(rows, options, text):
    model = osculant.fit(*noisy(rows), members=1, quiet=True, **options)
    assert text in stated(model)["validation RMSE"].detail


def test_a_fold_that_the_clock_cuts_short_is_not_scored(monkeypatch):
    train = ensemble.train

    def hurried(recipe, encoding, rows, fold, seed, budget):
        if seed[1:] == [7, 2, 1]:
            budget.hurry()
        return train(recipe, encoding, rows, fold, seed, budget)

    monkeypatch.setattr(ensemble, "train", hurried)
    assert "from 3 folds" in stated(osculant.fit(*noisy(100), quiet=True))["validation RMSE"].detail


def test_a_doubtful_gradient_is_stated_to_be_so():
    (x, y), (fresh, _) = noisy(200), noisy(2000, seed=1)
    model = osculant.fit(x, y, quiet=True)
    truth = np.c_[2 * np.cos(2 * fresh[:, 0]), fresh[:, 2], fresh[:, 1]]
    found = osculant.derivatives(model, fresh, order=1, compiled=False).gradient
    error = 100 * np.linalg.norm(found - truth) / np.linalg.norm(found)
    assert 0.3 * error < stated(model)["error of the gradient"].value < error


@pytest.mark.parametrize(("noise", "members"), [(0.01, 3), (0.3, 1)])
def test_members_that_agree_vouch_for_nothing(noise, members):
    model = osculant.fit(*noisy(200, noise), members=members, quiet=True)
    assert set(stated(model)) == {"validation RMSE", "prediction interval level"}


@pytest.mark.parametrize(
    ("losses", "kept"),
    [([4, 1, 2], [1, 2]), ([9, 1, 8], [1, 8]), ([1, 20], [1]), ([2, 1, 3], [2, 1, 3]), ([5], [5])],
)
def test_stalled_members_are_judged_within_their_recipe(losses, kept):
    members = [Member(None, "first", loss, None, (), True) for loss in losses]
    members.append(Member(None, "second", 100, None, (), True))
    assert [each.loss for each in ensemble.without_stalled(members)] == [*kept, 100]
