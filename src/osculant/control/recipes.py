"""Each kind of `fit`, at a size whose free-run Jacobian is cheap."""

from dataclasses import dataclass

import numpy as np

from osculant.fitting.budget import Budget
from osculant.fitting.evolution import Settings
from osculant.fitting.kinds.evolved import Evolved, chromosome_length
from osculant.fitting.kinds.pi import Pi
from osculant.fitting.kinds.smooth import Smooth
from osculant.fitting.observations import Observations
from osculant.fitting.schedules import Continuation
from osculant.fitting.training import Recipe
from osculant.nn.perceptron import Perceptron

KINDS = ("auto", "linear", "smooth", "taylor", "pi", "evolved")

Mix = tuple[Recipe, ...]  # The corrections to a linear model, of which there may be none.

_ONE_STEP = Continuation(1e-2, 0.01, count=2, steps=8, sparsity=0)


@dataclass(frozen=True)
class Gentle(Smooth):
    """Starts near zero, with no one-step fit: output noise can make that one unstable."""

    def build(self, rows: Observations, budget: Budget, random: np.random.Generator) -> Perceptron:
        network = super().build(rows, budget, random)
        network.output.weight.data *= 0.1
        return network


@dataclass(frozen=True)
class Taught(Smooth):
    """Learns from the simulations of `teachers`, and never from the log itself."""

    def __str__(self) -> str:
        return f"{super().__str__()}, taught by state-space models"


def taught(outputs: int) -> Taught:
    return Taught(_ONE_STEP, (8 + 4 * outputs,), "softplus")


def candidates(kind: str, regressors: int, outputs: int, mixed: bool) -> list[Mix]:
    """Those of one kind, the preferred first. If `mixed`, the smooth networks are averaged."""
    extra = 2 * min(outputs - 1, 6)
    ridges = Gentle(Continuation(count=0), (10 + extra,), "softplus", 2.0)
    bounded = Smooth(_ONE_STEP, (8 + extra, 8 + extra), "tanh", 0.5)
    smooth: list[Mix] = [(bounded, ridges)] if mixed else [(bounded,), (ridges,)]
    cubic = Pi(_ONE_STEP, (3,), 4 + extra)
    by_kind: dict[str, list[Mix]] = {
        "auto": [(), smooth[0], (cubic,), *smooth[1:]],
        "linear": [()],
        "smooth": smooth,
        "taylor": smooth,
        "pi": [(cubic,), (Pi(_ONE_STEP, (2,), 4 + extra),)],
        "evolved": [(Evolved(_ONE_STEP, Settings(chromosome_length(regressors))),)],
    }
    return by_kind[kind]


def describe(mix: Mix) -> str:
    corrections = " or ".join(map(str, mix)).replace("Smooth network", "smooth network")
    return f"Linear model plus {corrections}" if mix else "Linear model"


def recipe_of(mix: Mix, member: int) -> Recipe | None:
    """Members take the recipes in turn."""
    return mix[member % len(mix)] if mix else None
