"""Networks whose mean is the model, and how they are trained again on other rows."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
from torch import nn

from osculant.fitting.budget import Budget, run_jobs
from osculant.fitting.dataset import Dataset
from osculant.fitting.encoding import Encoding
from osculant.fitting.training import Member, Recipe, Resumed, train
from osculant.nn.perceptron import Perceptron
from osculant.progress import Update

# Times the least loss of its recipe, at which a member would spoil the mean. The runner-up is given
# more room, because the interval and the check on the slopes need two members.
_STALLED, _FAILED = 3.0, 15.0


@dataclass(frozen=True)
class Ensemble:
    """Members, of `recipe` or its allies, whose mean is the prediction in standardised units.

    `error` is the trial's mean square in those units.
    """

    recipe: Recipe
    encoding: Encoding
    members: Sequence[Member]
    error: float

    @property
    def networks(self) -> list[nn.Module]:
        """The members' networks, each reading all of the encoding's features."""
        waves = self.encoding.waves
        return [
            member.network
            if member.recipe.frequencies == self.encoding.frequencies
            else cast(Perceptron, member.network).with_unread_inputs(
                waves.start, waves.stop - waves.start
            )
            for member in self.members
        ]

    def resumed(self, data: Dataset, seed: int, budget: Budget, update: Update) -> Ensemble:
        """Train each member a little further, on rows that now include new ones."""
        recipes = [
            Resumed(each.sequel, each.network, frequencies=each.recipe.frequencies)
            for each in self.members
        ]
        jobs = [
            functools.partial(train, recipe, self.encoding, data, None, [seed, 6, at])
            for at, recipe in enumerate(recipes)
        ]
        resumed = run_jobs(jobs, budget, update, "adding the held-out rows")
        pairs = zip(self.members, resumed, strict=True)
        return replace(self, members=[new if new and new.whole else old for old, new in pairs])

    def repeated(
        self, data: Dataset, folds: Sequence[np.ndarray], seed: int, budget: Budget, update: Update
    ) -> list[Ensemble]:
        """Train the members afresh without each fold in turn, for as many as the clock allows."""

        def retrain(number: int, at: int, budget: Budget) -> Member:
            rows, recipe = data.take(~folds[number]), self.members[at].recipe
            return train(recipe, self.encoding, rows, None, [seed, 7, number, at], budget)

        count, repeats = len(self.members), []
        jobs = [functools.partial(retrain, *place) for place in np.ndindex(len(folds), count)]
        results = run_jobs(jobs, budget, update, "measuring the error")
        for start in range(0, len(results), count):
            members = [each for each in results[start : start + count] if each and each.whole]
            if len(members) < count:
                break
            repeats.append(replace(self, members=without_stalled(members)))
        return repeats


def without_stalled(members: Iterable[Member]) -> list[Member]:
    """Leave out those that stopped in a poor minimum, and put the rest in order of recipe."""
    by_recipe: dict[Recipe, list[Member]] = {}
    for member in members:
        by_recipe.setdefault(member.recipe, []).append(member)
    kept = []
    for own in by_recipe.values():
        least, *others = sorted(each.loss for each in own)
        runner_up = min([*others, _FAILED * least])
        kept += [each for each in own if each.loss <= max(_STALLED * least, runner_up)]
    return kept
