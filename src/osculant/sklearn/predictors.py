"""The regressor and the classifier."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import _check_sample_weight, validate_data

from osculant.errors import InputError
from osculant.fitting.budget import Budget
from osculant.fitting.dataset import Dataset
from osculant.fitting.entry import check_options
from osculant.fitting.pipeline import Result, fit_dataset
from osculant.fitting.reading import MIN_ROWS
from osculant.program import Column, Figure
from osculant.sklearn.rows import columns_of, run, seed_from

_CHECKS = {"dtype": np.float64, "ensure_min_samples": MIN_ROWS}


class _Predictor(BaseEstimator):
    def __init__(
        self,
        kind: str = "auto",
        *,
        seconds: float | None = None,
        members: int | None = None,
        quick: bool = False,
        random_state: Any = 0,
    ) -> None:
        self.kind = kind
        self.seconds = seconds
        self.members = members
        self.quick = quick
        self.random_state = random_state

    def _fit(
        self, x: np.ndarray, y: np.ndarray, weights: np.ndarray, names: Sequence[str]
    ) -> Result:
        seed = seed_from(self.random_state)
        options = check_options(self.kind, self.seconds, seed, self.members, self.quick)
        budget, rows, weights = (
            Budget.of(self.seconds),
            np.c_[x, y][weights > 0],
            weights[weights > 0],
        )
        # Equal rows become one of their total weight, so a weight means what a repeat does.
        distinct, copies = np.unique(rows, axis=0, return_inverse=True)
        if len(distinct) >= MIN_ROWS:
            rows, weights = distinct, np.bincount(copies.ravel(), weights)
        if len(rows) < MIN_ROWS:
            raise InputError(f"Only {len(rows)} rows have a weight; a fit needs {MIN_ROWS}.")
        inputs, outputs = np.hsplit(rows, [x.shape[1]])
        targets = tuple(map(Column, names))
        data = Dataset(
            inputs, outputs, columns_of(self), targets, y.ndim == 1, weights / weights.mean()
        )
        result = fit_dataset(data, options, budget, lambda done, status: None)
        if budget.interrupted.is_set():  # Ctrl-C must end a grid search, not one of its fits.
            raise KeyboardInterrupt
        return result


class OsculantRegressor(RegressorMixin, _Predictor):
    """`osculant.fit` for numeric arrays, with the same options and `random_state` as its seed."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> OsculantRegressor:
        x, y = validate_data(self, X, y, multi_output=True, y_numeric=True, **_CHECKS)
        weights = _check_sample_weight(sample_weight, x, dtype=np.float64, ensure_non_negative=True)
        names = ["y"] if y.ndim == 1 else [f"y{n + 1}" for n in range(y.shape[1])]
        self.program_ = self._fit(x, y.astype(np.float64), weights, names).model
        return self

    def predict(self, X: Any) -> np.ndarray:
        return run(self, X)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class OsculantClassifier(ClassifierMixin, _Predictor):
    """Least squares on the classes' indicators, so `program_` gives a score for each class.

    Probabilities are the softmax of `sharpness_` times the scores, with that one number fitted on
    the held-out rows (temperature scaling; Guo et al., 2017).
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> OsculantClassifier:
        x, y = validate_data(self, X, y, **_CHECKS)
        check_classification_targets(y)
        weights = _check_sample_weight(sample_weight, x, dtype=np.float64, ensure_non_negative=True)
        self.classes_ = np.unique(y[weights > 0])
        if len(self.classes_) < 2:
            raise InputError("`y` has only one class with any weight. Give two or more classes.")
        indicators = (y[:, None] == self.classes_).astype(np.float64)
        result = self._fit(x, indicators, weights, list(map(str, self.classes_)))

        rows, scores = result.scored.rows, result.scored.predicted
        # Softened labels (Platt, 1999) keep the optimum finite when every row is right.
        labels = (rows.y * len(rows) + 1) / (len(rows) + len(self.classes_))

        def loss(sharpness: float) -> float:
            return -rows.weights @ (labels * log_softmax(sharpness * scores, axis=1)).sum(axis=1)

        self.sharpness_ = float(minimize_scalar(loss, bounds=(0.1, 50)).x)
        right = np.average(scores.argmax(1) == rows.y.argmax(1), weights=rows.weights)
        detail = f"%; {len(rows):,} held-out rows"
        accuracy = Figure("validation accuracy", 100 * float(right), "sampled", detail)
        self.program_ = result.model.replace(figures=(accuracy,), companions={})
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        return softmax(run(self, X) * self.sharpness_, axis=1)

    def predict(self, X: Any) -> np.ndarray:
        best = run(self, X).argmax(axis=1)
        return self.classes_[best]
