"""List the routines that take a block of packs of rows from inputs to values.

With rows in the lanes, no vector is padded and a product reads only the weights that are not zero.
That is several times faster for narrow layers, ensembles and rearrangements.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from osculant.errors import UnsupportedError
from osculant.program.derivatives.compiled import packs
from osculant.program.derivatives.compiled.code import Machine
from osculant.program.derivatives.compiled.instructions import (
    ROWS,
    VALUE,
    WORKSPACE,
    Listing,
    Place,
)
from osculant.program.derivatives.compiled.layers import Layer
from osculant.program.derivatives.layout import Layout

_MOST_UNITS = 3000  # More overflow a typical second-level cache.
_MOST_TABULATED = 2**20
_LEAST_FILL = 0.6  # Of a tile's weights. Below it, shorter tiles do less work.


class PackedSchedule(Listing):
    """For `layers` that were folded with one lane. `block` and `work` count packs."""

    def __init__(self, layers: list[Layer], layout: Layout, machine: Machine) -> None:
        super().__init__(machine)
        *hidden, last = layers
        lanes, units = machine.lanes, last.start + last.width
        tabulated = sum(layer.table.size for layer in layers if layer.table is not None)
        if units > _MOST_UNITS or tabulated > _MOST_TABULATED:
            raise UnsupportedError("The program is too large to repeat in every lane.")
        self.block, self.pack = packs.block_of(machine), lanes
        self.values = Place(WORKSPACE, (units | 1) * lanes)
        self.size = self.block * self.values.step
        self.empty = np.zeros(units, bool)  # The second halves of products.

        inputs, outputs = layout.input_size, layout.output_size
        source, bounds = Place(ROWS, inputs), layout.bounds()
        self.add(packs.load, target=self.values, source=source, bounds=bounds, width=inputs)
        for layer in hidden[1:]:
            self._product(layer, np.ones(layer.width, bool))
            if layer.kind != "linear":
                self.activate(_in_vectors(layer, lanes), self.values)
            if layer.kind == "multiply":
                self.empty[layer.start + layer.width // 2 :][: layer.width // 2] = True

        # An output that is a copy of a unit is stored straight from there.
        reads, weights = self._map(last)
        copies = ((weights != 0).sum(axis=0) == 1) & (weights.sum(axis=0) == 1) & (last.bias == 0)
        places = last.start + np.arange(outputs)
        places[copies] = reads[np.nonzero(weights[:, copies].T)[1]]
        self._product(last, ~copies)
        self.work += 4 * outputs + lanes * inputs
        self.add(
            packs.store,
            outputs >= lanes,
            target=Place(VALUE, outputs),
            source=self.values,
            reads=places.astype(np.int64),
            width=outputs,
        )

    def _map(self, layer: Layer) -> tuple[np.ndarray, np.ndarray]:
        filled = ~self.empty[layer.reads]
        return layer.reads[filled], layer.weights[filled]

    def _product(self, layer: Layer, wanted: np.ndarray) -> None:
        """Cover the `wanted` units with the tallest tiles whose units read much the same."""
        (reads, weights), first = self._map(layer), 0
        present = np.ascontiguousarray((weights != 0).T)
        while first < layer.width:
            for height in packs.HEIGHTS:
                tile = present[first : first + height]
                used = tile.any(axis=0)
                if len(tile) == height and tile.sum() >= _LEAST_FILL * height * used.sum():
                    break
            units = slice(first, first + height)
            if wanted[units].any():
                table = np.vstack([weights[used, units], layer.bias[units]])
                self.work += table.size + 8
                self.add(
                    packs.product,
                    height,
                    target=self.values + (layer.start + first) * self.machine.lanes,
                    source=self.values,
                    reads=reads[used].astype(np.int64),
                    count=len(table) - 1,
                    weights=table.astype(self.machine.dtype, order="C"),
                )
            first += height


def _in_vectors(layer: Layer, lanes: int) -> Layer:
    """The layer as an elementwise routine sees it, with a copy of each unit in every lane."""
    table = None if layer.table is None else np.repeat(layer.table, lanes, axis=1)
    return replace(layer, start=layer.start * lanes, real=np.repeat(layer.real, lanes), table=table)
