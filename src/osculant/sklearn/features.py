"""The transformer of evolved features."""

from __future__ import annotations

from concurrent.futures import Executor
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import _check_feature_names_in, check_is_fitted, validate_data

from osculant.errors import InputError
from osculant.fitting.budget import Budget, run_jobs
from osculant.fitting.dataset import Dataset
from osculant.fitting.encoding import candidate_encodings
from osculant.fitting.evolution import Evolution, Settings
from osculant.fitting.kinds.evolved import chromosome_length
from osculant.fitting.reading import MIN_ROWS
from osculant.nn import formulas
from osculant.nn.evolved import FeatureGraph
from osculant.program import Builder, Column
from osculant.sklearn.rows import columns_of, run, seed_from


class EvolvedFeatures(TransformerMixin, BaseEstimator):
    """Breeds up to `features` smooth features from which `hidden` tanh units predict `y` well.

    `formulas_` writes them out, and `history_` has the best validation error of each generation.
    The other options are those of the genetic algorithm; see `docs/model-kinds.md`.
    """

    def __init__(
        self,
        features: int | None = None,
        *,
        hidden: int = Settings.hidden,
        population: int = Settings.population,
        patience: int = Settings.patience,
        generations: int = Settings.generations,
        depth: int = Settings.depth,
        random_state: Any = 0,
    ) -> None:
        self.features = features
        self.hidden = hidden
        self.population = population
        self.patience = patience
        self.generations = generations
        self.depth = depth
        self.random_state = random_state

    def fit(self, X: Any, y: Any, executor: Executor | None = None) -> EvolvedFeatures:
        """Run the algorithm. An `executor` trains the networks, and does not change the result."""
        checks = {"dtype": np.float64, "ensure_min_samples": MIN_ROWS, "multi_output": True}
        x, y = validate_data(self, X, y, y_numeric=True, **checks)
        y, weights = y.reshape(len(y), -1).astype(np.float64), np.ones(len(y))
        data = Dataset(x, y, columns_of(self), (), False, weights)
        encoding = candidate_encodings(data)[0]
        if not len(encoding.numbers):
            raise InputError("Every input has one value in all rows. Add an input that varies.")
        count = chromosome_length(x.shape[1], len(x)) if self.features is None else self.features
        sizes = self.hidden, self.population, self.patience, self.generations, self.depth
        evolution = Evolution(
            encoding.program.evaluate({"x": x})["y"],
            encoding.targets.standardise(y),
            weights,
            Settings(count, *sizes),
            np.random.default_rng(seed_from(self.random_state)),
            executor,
        )
        budget = Budget.of(None)
        (best,) = run_jobs([evolution.run], budget, lambda done, status: None, "")
        if best is None or budget.interrupted.is_set():
            raise KeyboardInterrupt

        builder = Builder()
        raw = encoding.features(builder.input("x", x.shape[1:]))
        builder.stage = "core"
        self.program_ = builder.finish(
            FeatureGraph(len(encoding.owners), best.features)(raw),
            domains={"x": encoding.domain(data)},
            columns=data.columns,
            targets=tuple(Column(f"feature{n + 1}") for n in range(len(best.features))),
            description="Evolved features",
        )
        self.formulas_, self.history_ = formulas(self.program_), evolution.history
        return self

    def transform(self, X: Any) -> np.ndarray:
        return run(self, X)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        check_is_fitted(self)
        _check_feature_names_in(self, input_features)
        return np.array([target.name for target in self.program_.targets], dtype=object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags
