"""What a schedule is made of: calls of routines on places in memory."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from osculant.program.derivatives.compiled import routines
from osculant.program.derivatives.compiled.code import Machine
from osculant.program.derivatives.compiled.layers import Layer

# Where a `Place` lies: in the workspace, or in the block's share of one of the call's arrays.
WORKSPACE, ROWS, VALUE, GRADIENT, SECOND = range(5)


@dataclass(frozen=True)
class Place:
    """A matrix that starts `offset` elements into its `home`, with rows `step` elements apart."""

    home: int
    step: int
    offset: int = 0

    def __add__(self, columns: int) -> Place:
        return Place(self.home, self.step, self.offset + columns)

    def every(self, count: int, first: int) -> Place:
        """Return rows first, first + count, …"""
        return replace(self, step=self.step * count, offset=self.offset + first * self.step)


@dataclass(frozen=True)
class Instruction:
    routine: Callable[..., None]
    variant: tuple[Any, ...]
    arguments: dict[str, Place | np.ndarray | int]


class Listing:
    """The `instructions` for a `block` of rows, in a workspace of `size` elements.

    The driver takes `pack` of the caller's rows as one.
    """

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.instructions: list[Instruction] = []
        self.block, self.pack, self.size = 1, 1, 0
        self.work = 0  # Vector operations for each row, roughly.

    def seeds(self) -> np.ndarray:
        """Return where a zeroed workspace needs ones."""
        return np.arange(0)

    def add(self, routine: Callable[..., None], /, *variant: Any, **arguments: Any) -> None:
        self.instructions.append(Instruction(routine, variant, arguments))

    def activate(self, layer: Layer, values: Place, *derivatives: Place) -> None:
        """Take a layer's nonlinear step, noting its slopes and curvatures if they have planes."""
        table = np.zeros((1, 1)) if layer.table is None else layer.table
        shared = {
            "values": values + layer.start,
            "table": table.astype(self.machine.dtype, order="C"),
            "count": len(table),
        }
        self.work += (40 + 6 * len(table)) * layer.width // self.machine.lanes
        if layer.kind == "lookup":
            self.add(routines.lookup, width=int(layer.real.sum()), **shared)
            return
        slopes, curvatures = derivatives or (values, values)
        self.add(
            routines.activate,
            layer.kind,
            bool(derivatives),
            slopes=slopes + layer.start,
            curvatures=curvatures + layer.start,
            width=layer.width // (2 if layer.kind == "multiply" else 1),
            **shared,
        )
