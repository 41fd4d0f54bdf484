"""A perceptron with a smooth activation, and several of them side by side as one."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Sequence

import torch
from torch import nn

from osculant.algebra import functions
from osculant.algebra.operand import Value
from osculant.nn.layers import Layer


class Perceptron(nn.Module):
    """Dense layers of the given `sizes`, inputs first, with a named function between them."""

    def __init__(
        self,
        sizes: Sequence[int],
        activation: str,
        gain: float = 1.0,
        generator: torch.Generator | None = None,
    ) -> None:
        super().__init__()
        self.activation = functions.named(activation).name
        *hidden, last = itertools.pairwise(sizes)
        spread = 1.0 if activation == "sin" else 0.3
        self.hidden = nn.ModuleList(Layer(*pair, gain, spread, generator) for pair in hidden)
        self.output = Layer(*last, gain / 2, 0.0, generator)

    def forward(self, x: Value) -> Value:
        return self.output(self.last_units(x))

    def last_units(self, x: Value) -> Value:
        """What the output layer reads."""
        for layer in self.hidden:
            x = functions.apply(self.activation, layer(x))
        return x

    def with_unread_inputs(self, place: int, count: int) -> Perceptron:
        """A copy that takes `count` more inputs, from position `place` on, and ignores them."""
        wider = copy.deepcopy(self)
        layer = wider.get_submodule("hidden.0")
        before, after = layer.get_parameter("weight").data.tensor_split([place], dim=1)
        layer.weight = nn.Parameter(torch.cat([nn.functional.pad(before, (0, count)), after], 1))
        return wider


def side_by_side(members: Sequence[Perceptron]) -> Perceptron:
    """One perceptron whose outputs are those of all the `members`, in turn.

    They must have the same inputs, activation and number of layers.
    """
    joined = copy.deepcopy(members[0])
    stacks = zip(*([*each.hidden, each.output] for each in (joined, *members)), strict=True)
    for depth, (layer, *parts) in enumerate(stacks):
        weights = [part.weight.double() for part in parts]
        layer.weight = nn.Parameter(torch.block_diag(*weights) if depth else torch.cat(weights))
        layer.bias = nn.Parameter(torch.cat([part.bias.double() for part in parts]))
        layer.out_features, layer.in_features = layer.weight.shape
    return joined
