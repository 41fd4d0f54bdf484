"""Record a trained ensemble as a `Program` in the user's units."""

import copy
from collections.abc import Sequence

import numpy as np
from torch import nn

from osculant.algebra.operand import Value, concatenate
from osculant.fitting.dataset import Dataset
from osculant.fitting.ensemble import Ensemble
from osculant.nn.perceptron import Perceptron, side_by_side
from osculant.program import Builder, Dense, Program, Reshape, Trace


def assemble(ensemble: Ensemble, data: Dataset) -> Program:
    """Return the model, as yet without figures or companions."""
    builder, encoding, count = Builder(), ensemble.encoding, len(ensemble.networks)
    features = encoding.features(builder.input("x", (len(data.columns),)))
    builder.stage = "core"
    members = f"; mean of {count} members" if count > 1 else ""
    return builder.finish(
        shaped(encoding.restore(mean_of(ensemble.networks)(features)), data),
        domains={"x": encoding.domain(data)},
        columns=data.columns,
        targets=data.targets,
        description=f"{ensemble.recipe}, trained by {ensemble.recipe.schedule.name}{members}",
    )


def shaped(result: Trace, data: Dataset) -> Trace:
    """Drop the axis of targets if the user's one target had none."""
    return result.builder.add(Reshape(result.shape[1:]), result) if data.flat else result


class _Branches(nn.Module):
    """The outputs of all the networks in turn, or their mean."""

    def __init__(self, networks: Sequence[nn.Module], averaged: bool) -> None:
        super().__init__()
        self.networks, self.averaged = nn.ModuleList(networks), averaged

    def forward(self, features: Trace) -> Value:
        joined, count = (
            concatenate([each(features) for each in self.networks], 0),
            len(self.networks),
        )
        mean = Dense(np.tile(np.eye(joined.shape[0] // count), count) / count)
        return mean.run(joined) if self.averaged else joined


def all_of(networks: Sequence[nn.Module]) -> nn.Module:
    """One module whose outputs are those of each network in turn."""
    perceptrons = [network for network in networks if isinstance(network, Perceptron)]
    if len(perceptrons) == len(networks):  # One chain of layers has the fastest derivatives.
        return side_by_side(perceptrons)
    return copy.deepcopy(networks[0]) if len(networks) == 1 else _Branches(networks, False)


def mean_of(networks: Sequence[nn.Module]) -> nn.Module:
    """One module whose output is the networks' mean."""
    joined = all_of(networks)
    if isinstance(joined, _Branches):
        joined.averaged = True
    elif isinstance(joined, Perceptron):
        for parameter in joined.output.parameters():
            parameter.data = parameter.data.unflatten(0, (len(networks), -1)).mean(0)
    return joined
