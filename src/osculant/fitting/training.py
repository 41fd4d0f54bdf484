"""The one trainer. A kind of model is a `Recipe` that says which network to build."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import nn

from osculant.fitting.budget import Budget
from osculant.fitting.dataset import Dataset
from osculant.fitting.encoding import Encoding
from osculant.fitting.observations import Observations
from osculant.fitting.schedules import Continuation, Descent


@dataclass(frozen=True)
class Recipe:
    """A network and its schedule. `frequencies` are those of its sine features.

    The finished model averages `members` such networks, trained from different starts. A `scout`
    only chooses the logarithms for the recipes after it.
    """

    schedule: Descent | Continuation
    frequencies: tuple[float, ...] = field(default=(), kw_only=True)
    members: int = field(default=1, kw_only=True)
    scout: bool = field(default=False, kw_only=True)

    def build(self, rows: Observations, budget: Budget, random: np.random.Generator) -> nn.Module:
        """Return an untrained network, which maps features of any operand type to targets."""
        raise NotImplementedError

    def longer(self) -> Recipe | None:
        """The next recipe to try if this one did not overfit."""
        return None

    def quicker(self) -> Recipe:
        """The form of this recipe that a quick fit uses."""
        return self

    def can_join(self, other: Recipe) -> bool:
        """Whether members of `other` fit beside this one's, in one chain of layers."""
        return False


@dataclass(frozen=True)
class Resumed(Recipe):
    """Trains a copy of a network that exists already."""

    network: nn.Module

    def build(self, rows: Observations, budget: Budget, random: np.random.Generator) -> nn.Module:
        return copy.deepcopy(self.network)


@dataclass(frozen=True)
class Member:
    """The network of the best stage, with that stage's loss and sequel.

    `errors` are those on other rows after each stage. It is `whole` if the clock did not stop it.
    """

    network: nn.Module
    recipe: Recipe
    loss: float
    sequel: Descent | Continuation
    errors: Sequence[float]
    whole: bool


def generator_from(random: np.random.Generator) -> torch.Generator:
    """A torch generator that leaves the global one alone."""
    return torch.Generator().manual_seed(int(random.integers(2**62)))


def train(
    recipe: Recipe,
    encoding: Encoding,
    data: Dataset,
    fold: np.ndarray | None,
    seed: Sequence[int],
    budget: Budget,
) -> Member:
    """Train one network. Rows that `fold` marks only score it, and stop it once it gets worse."""
    random = np.random.default_rng(seed)
    encoding = replace(encoding, frequencies=recipe.frequencies)
    rows = Observations(data if fold is None else data.take(~fold), encoding)
    others = None if fold is None else Observations(data.take(fold), encoding)
    network = best = recipe.build(rows, budget, random)
    errors: list[float] = []
    for stage in recipe.schedule.stages(network, rows, budget, random):
        if others is None:
            kept = stage
            continue
        errors.append(squared_error(others.predict(network), others))
        since_best = len(errors) - 1 - int(np.argmin(errors))
        if since_best == 0:
            best, kept = copy.deepcopy(network), stage
        elif since_best >= recipe.schedule.patience and errors[-1] > 1.2 * min(errors):
            break
    return Member(best, recipe, kept.loss, kept.sequel, errors, not budget.hurried)


def squared_error(predicted: np.ndarray, rows: Observations) -> float:
    """The weighted mean squared error in standardised units; infinite if it is not a number."""
    gaps = predicted - rows.encoding.targets.standardise(rows.data.y)
    with np.errstate(over="ignore"):
        error = float(np.average(np.square(gaps).mean(axis=1), weights=rows.data.weights))
    return math.inf if math.isnan(error) else error
