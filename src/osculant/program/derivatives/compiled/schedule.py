"""List the routines that take one block of rows from inputs to derivatives.

The workspace is a stack of planes with a column for each unit of every layer. A separable layer
has one tangent for each row (its "rate") in place of one for each input, and adds to the Hessian's
diagonal alone. That covers the input itself and what is done to single columns.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from osculant.program.derivatives.compiled import contractions, routines
from osculant.program.derivatives.compiled.code import Machine
from osculant.program.derivatives.compiled.instructions import (
    GRADIENT,
    ROWS,
    SECOND,
    VALUE,
    WORKSPACE,
    Listing,
    Place,
)
from osculant.program.derivatives.compiled.layers import CONSTANT, MIXED, Layer
from osculant.program.derivatives.layout import Goal, Layout

BLOCK_BYTES = 2**19  # Of workspace in use: half a typical second-level cache.


class Schedule(Listing):
    """The routines for any goal, with a row's units in the lanes."""

    def __init__(self, layers: list[Layer], layout: Layout, goal: Goal, machine: Machine) -> None:
        super().__init__(machine)
        self.layers, self.goal = layers, goal
        self.inputs, self.outputs = layout.input_size, layout.output_size
        self.sources = np.concatenate([layer.sources for layer in layers])
        second_order = goal in ("hessian", "laplacian")
        self.curved = [each for each in layers if second_order and each.curved]
        self.curved = [each for each in self.curved if not each.constant]

        # An odd number of vectors in a row spreads a column over all the sets of a cache.
        self.step = (len(self.sources) // machine.lanes | 1) * machine.lanes
        tangents = self.inputs if any(not layer.separable for layer in self.curved) else 0
        adjoints = 0 if goal == "value" else self.outputs
        in_use = (3 + 2 * adjoints) * self.step + 2 * tangents * np.sum(self.sources == MIXED)
        fitting = BLOCK_BYTES // (in_use * machine.dtype.itemsize)
        self.block = 24 if fitting >= 16 else 12 if fitting >= 8 else 6  # Whole register tiles.
        self.values, self.slopes, self.curvatures = (self._plane(1) for _ in range(3))
        self.rates_in, self.rates_out = (self._plane(1) for _ in range(2))
        self.tangents_in, self.tangents_out = (self._plane(tangents) for _ in range(2))
        self.adjoints, self.bends = (self._plane(adjoints) for _ in range(2))
        self.zeros = Place(WORKSPACE, 0, self._plane(1).offset)

        self.add(
            routines.load,
            target=self.values,
            source=Place(ROWS, self.inputs),
            bounds=layout.bounds(),
            width=self.inputs,
        )
        self._forward()
        self._store(VALUE, self.values + layers[-1].start, 1, self.outputs)
        if goal != "value":
            self._backward()
            self._store(GRADIENT, self.adjoints, self.outputs, self.inputs)
        if second_order:
            self._contract(goal)

    def seeds(self) -> np.ndarray:
        """Return where a zeroed workspace needs ones: each input's rate, each output's adjoint."""
        rates = np.arange(self.block)[:, None] * self.step + np.arange(self.inputs)
        lines = np.arange((self.bends.offset - self.adjoints.offset) // self.step)
        adjoints = lines * self.step + self.layers[-1].start + lines % self.outputs
        return np.append(self.rates_out.offset + rates, self.adjoints.offset + adjoints)

    def _forward(self) -> None:
        wanted, read = self._wanted()
        derivatives = () if self.goal == "value" else (self.slopes, self.curvatures)
        for layer in self.layers[1:]:
            values, slopes = self.values + layer.start, self.slopes + layer.start
            self._product(values, layer.bias, self.values, 1, layer.reads, layer.weights)
            if layer.kind != "linear":
                self.activate(layer, self.values, *derivatives)
            if layer not in wanted:
                continue
            sources = self.sources[layer.reads]
            before, after, repeats = (
                (self.rates_in, self.rates_out, 1)
                if layer.separable
                else (self.tangents_in, self.tangents_out, self.inputs)
            )
            target = (after if layer.kind == "linear" else before) + layer.start
            if layer.separable:
                moving = sources != CONSTANT
                reads, weights = layer.reads[moving], layer.weights[moving]
                self._product(target, self.zeros, after, 1, reads, weights)
            else:
                self._mix(target, layer, sources)
            if layer in read and layer.kind != "linear":
                self._scale(after + layer.start, target, slopes, repeats, layer.width)

    def _wanted(self) -> tuple[set[Layer], set[Layer]]:
        """Return the layers whose tangents matter, and those whose tangents another layer reads."""
        wanted, read, needed = set(), set(), np.zeros(len(self.sources), bool)
        for layer in reversed(self.layers):
            if needed[layer.start :][: layer.width].any() and not layer.constant:
                read.add(layer)
            if layer in read or layer in self.curved:
                wanted.add(layer)
                needed[layer.reads] = True
        return wanted, read

    def _mix(self, target: Place, layer: Layer, sources: np.ndarray) -> None:
        """Gather a layer's tangents from the full ones and the rates that it reads."""
        initial = self.zeros
        if (mixed := sources == MIXED).any():
            reads, weights = layer.reads[mixed], layer.weights[mixed]
            self._product(target, initial, self.tangents_out, self.inputs, reads, weights)
            initial = target
        for source in range(self.inputs):
            if (own := sources == source).any():
                lines, start = (part.every(self.inputs, source) for part in (target, initial))
                self._product(lines, start, self.rates_out, 1, layer.reads[own], layer.weights[own])

    def _backward(self) -> None:
        later = [self.layers[-1]]
        for layer in reversed(self.layers[:-1]):
            if layer.constant:
                continue
            adjoints = self.adjoints + layer.start
            reads, weights = _transposed(layer, later)
            self._product(adjoints, self.zeros, self.adjoints, self.outputs, reads, weights)
            if layer in self.curved:
                bends, curvatures = self.bends + layer.start, self.curvatures + layer.start
                self._scale(bends, adjoints, curvatures, self.outputs, layer.width)
            if layer.kind != "linear":
                self._scale(
                    adjoints, adjoints, self.slopes + layer.start, self.outputs, layer.width
                )
            later.append(layer)

    def _contract(self, goal: Goal) -> None:
        sizes = {"inputs": self.inputs, "outputs": self.outputs}
        pairs = [
            (layer.start + column, layer.start + (column + _partner(layer)) % layer.width)
            for layer in self.curved
            if not layer.separable
            for column in range(0, layer.width, self.machine.lanes)
        ]
        side = self.inputs if goal == "hessian" else 1
        self.work += self.outputs * self.inputs * side * (len(pairs) + 4) // 2
        routine: tuple[Any, ...] = (contractions.hessian, min(self.inputs, contractions.TILE))
        self.add(
            *(routine if goal == "hessian" else [contractions.laplacian]),
            target=Place(SECOND, side),
            weights=self.bends,
            tangents=self.tangents_in,
            pairs=np.array(pairs, np.int64),
            count=2 * len(pairs),
            **sizes,
        )
        if separable := [layer for layer in self.curved if layer.separable]:
            self._diagonal(separable)
            target, gap = Place(SECOND, side * side), side + 1 if goal == "hessian" else 0
            self.add(contractions.add_diagonal, target=target, source=self.bends, gap=gap, **sizes)

    def _diagonal(self, layers: list[Layer]) -> None:
        """Sum bend·rate·(partner's rate) by source, into the inputs' columns of the bends."""
        for layer in layers:
            bends, rates = self.bends + layer.start, self.rates_in + layer.start
            self._scale(bends, bends, rates, self.outputs, layer.width)
            span = _partner(layer) or layer.width
            for first in range(0, layer.width, span):
                partner = rates + (first + span) % layer.width
                self._scale(bends + first, bends + first, partner, self.outputs, span)
        reads = np.concatenate([layer.start + np.flatnonzero(layer.real) for layer in layers])
        belongs = self.sources[reads, None] == np.arange(self.layers[0].width)
        self._product(self.bends, self.zeros, self.bends, self.outputs, reads, belongs)

    def _product(
        self,
        target: Place,
        initial: Place | np.ndarray,
        source: Place,
        repeats: int,
        reads: np.ndarray,
        weights: np.ndarray,
    ) -> None:
        """Cut a product into panels, each of which skips the units that it gives no weight."""
        lanes, dtype = self.machine.lanes, self.machine.dtype
        first, width = 0, weights.shape[1]
        for vectors in (4, 2, 1) if self.machine.registers >= 32 else (2, 1):
            while (stop := first + vectors * lanes) <= width:
                used = weights[:, first:stop].any(axis=1)
                start = initial + first if isinstance(initial, Place) else initial[first:stop]
                self.work += repeats * vectors * (int(used.sum()) + 2)
                self.add(
                    routines.product,
                    vectors,
                    target=target + first,
                    initial=start if isinstance(start, Place) else start.astype(dtype),
                    source=source,
                    repeats=repeats,
                    reads=reads[used].astype(np.int64),
                    count=int(used.sum()),
                    weights=weights[used, first:stop].astype(dtype, order="C"),
                )
                first = stop

    def _scale(
        self, target: Place, source: Place, factors: Place, repeats: int, width: int
    ) -> None:
        places = {"target": target, "source": source, "factors": factors}
        self.add(routines.scale, repeats == 1, repeats=repeats, width=width, **places)

    def _store(self, home: int, source: Place, repeats: int, width: int) -> None:
        target = Place(home, width)
        self.add(routines.store, target=target, source=source, repeats=repeats, width=width)

    def _plane(self, repeats: int) -> Place:
        place = Place(WORKSPACE, self.step, self.size)
        self.size += self.block * repeats * self.step
        return place


def _partner(layer: Layer) -> int:
    """How far a unit is from the one whose tangent it is paired with."""
    return layer.width // 2 if layer.kind == "multiply" else 0


def _transposed(layer: Layer, later: list[Layer]) -> tuple[np.ndarray, np.ndarray]:
    """Return the later units that read a layer, and their weights on it."""
    reads, blocks = [np.arange(0)], [np.zeros((0, layer.width))]
    for reader in later:
        first, stop = np.searchsorted(reader.reads, [layer.start, layer.start + layer.width])
        if first < stop:
            block = np.zeros((layer.width, reader.width))
            block[reader.reads[first:stop] - layer.start] = reader.weights[first:stop]
            reads.append(reader.start + np.flatnonzero(reader.real))
            blocks.append(block.T[reader.real])
    return np.concatenate(reads), np.concatenate(blocks)
