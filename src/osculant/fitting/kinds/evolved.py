"""Kind "evolved": one hidden layer on features that a genetic algorithm has bred."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import nn

from osculant.fitting.budget import Budget
from osculant.fitting.evolution import Evolution, Settings
from osculant.fitting.kinds.smooth import Smooth, is_small
from osculant.fitting.observations import Observations
from osculant.fitting.schedules import Continuation, Descent
from osculant.fitting.training import Recipe, generator_from
from osculant.nn.evolved import ACTIVATION, FeatureGraph
from osculant.nn.perceptron import Perceptron

_MOST_ROWS = 20_000


@dataclass(frozen=True)
class Evolved(Recipe):
    """If `tuned`, the bred features' weights train on with the network that reads them."""

    settings: Settings
    tuned: bool = True

    def __str__(self) -> str:
        hidden, features = self.settings.hidden, self.settings.features
        return f"{hidden} {ACTIVATION} units on {features} evolved features"

    def quicker(self) -> Recipe:
        return replace(self, settings=replace(self.settings, population=4, generations=2))

    def build(self, rows: Observations, budget: Budget, random: np.random.Generator) -> nn.Module:
        data, encoding = rows.data, rows.encoding
        data = data.take(random.permutation(len(data))[:_MOST_ROWS])
        x, y = encoding.program.evaluate({"x": data.x})["y"], encoding.targets.standardise(data.y)
        best = Evolution(x, y, data.weights, self.settings, random).run(budget.part(0.7))
        sizes = [len(best.features), self.settings.hidden, rows.outputs]
        head = Perceptron(sizes, ACTIVATION, generator=generator_from(random))
        weight, bias = head.hidden[0].parameters()
        weight.data.copy_(torch.tensor(np.array([unit.weights for unit in best.hidden])))
        bias.data.copy_(torch.tensor([unit.bias for unit in best.hidden]))
        return nn.Sequential(
            FeatureGraph(rows.features, best.features).requires_grad_(self.tuned), head
        )


def chromosome_length(inputs: int, rows: int = 0) -> int:
    """Room for every raw input and for as many evolved features as the rows can support."""
    return min(inputs + int(np.clip(rows // 200, 7, 19)), 32)


def recipes(rows: Observations) -> list[Recipe]:
    """The same network on raw inputs chooses the logarithms, at a fraction of the cost."""
    schedule = Continuation() if is_small(rows) else Descent(2000, decay=0.01)
    settings = Settings(chromosome_length(rows.features, len(rows.data)))
    return [
        Smooth(schedule, (settings.hidden,), ACTIVATION, scout=True),
        Evolved(schedule, settings),
    ]
