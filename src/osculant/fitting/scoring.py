"""Predict rows that the networks did not train on. The figures and the interval rest on these."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from osculant.fitting import intervals
from osculant.fitting.assembly import assemble
from osculant.fitting.budget import Budget
from osculant.fitting.dataset import Dataset
from osculant.fitting.ensemble import Ensemble
from osculant.fitting.schedules import PRECISE
from osculant.fitting.search import Options
from osculant.progress import Update

MOST_FOLDS = 6
# An interval calibrated on n rows covers 90 % ± √(0.09/n): ± 6 points on 25, and ± 2.4 on these.
_ENOUGH_ROWS = 150
_ENOUGH_GROUPS = 50


@dataclass(frozen=True)
class Scored:
    """`rows` from some `folds`, each `predicted` by networks that were trained without its fold.

    `scores` are their errors in units of the interval's width.
    """

    rows: Dataset
    predicted: np.ndarray
    scores: np.ndarray
    folds: int


def score(
    ensemble: Ensemble,
    data: Dataset,
    folds: list[np.ndarray],
    options: Options,
    budget: Budget,
    update: Update,
) -> Scored:
    """Predict the first fold, which `ensemble` has not seen, and more if that one is small.

    Each further fold costs as much as the ensemble did. Rows without noise get none: their members
    train longest, and their errors are a small part of the spread.
    """
    further = [] if options.quick or ensemble.error < PRECISE else folds[1 : _needed(data, folds)]
    ensembles = [ensemble]
    if further and not budget.spent():
        ensembles += ensemble.repeated(data, further, options.seed, budget, update)
    places, predicted, scores = [], [], []
    for each, fold in zip(ensembles, folds, strict=False):
        rows = data.take(fold)
        places.append(np.flatnonzero(fold))
        predicted.append(assemble(each, data).evaluate({"x": rows.x})["y"].reshape(rows.y.shape))
        scores.append(intervals.scores(each, rows))
    rows = data.take(np.concatenate(places))
    return Scored(rows, np.concatenate(predicted), np.concatenate(scores), len(ensembles))


def _needed(data: Dataset, folds: list[np.ndarray]) -> int:
    """The number of folds that hold enough rows and, if there are groups, enough of those."""
    enough = np.cumsum([fold.sum() for fold in folds]) >= _ENOUGH_ROWS
    if data.groups is not None:
        enough &= np.cumsum([len(np.unique(data.groups[fold])) for fold in folds]) >= _ENOUGH_GROUPS
    return 1 + int(np.sum(~enough))
