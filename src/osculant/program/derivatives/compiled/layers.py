"""Fold a program into layers: one affine map of earlier units, then one nonlinear step each.

The machine code checks no address. Every size that it uses comes from these layers, whose arrays
are checked against the shapes that the program declares.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from osculant.algebra import series
from osculant.algebra.arrays import Shape
from osculant.algebra.functions import Function
from osculant.algebra.operand import Operand, Value
from osculant.errors import UnsupportedError
from osculant.program.derivatives.layout import Layout
from osculant.program.graph import Node
from osculant.program.linear import Dense, Gather, Reshape
from osculant.program.operations import Chebyshev
from osculant.program.program import Program

MAX_MATRIX = 2**23  # Elements of one folded map.
MAX_TOTAL = 2**28  # Elements of all the maps and tables that are made on the way.
MAX_LAYERS = 512
LARGE_SHIFT = 64.0  # Folding a larger one into the next map could lose digits as it cancels.

# A unit's source is the one input that it depends on, or else one of these.
CONSTANT, MIXED = -1, -2


@dataclass(frozen=True, eq=False)
class Layer:
    """Units start, start + 1, … of a row, which hold kind(row[reads]·weights + bias).

    `kind` is a function's name, or "linear", "chebyshev", "lookup" or "multiply". The last has the
    two factors in its two halves, and leaves the product in the first and zero in the second.
    Readers sum the halves, which gives the product rule for tangents. Vectors are filled up with
    copies of a unit, which are not `real` and which nothing reads.
    """

    kind: str
    start: int
    reads: np.ndarray
    weights: np.ndarray
    bias: np.ndarray
    real: np.ndarray
    sources: np.ndarray
    curved: bool
    table: np.ndarray | None = None

    @property
    def width(self) -> int:
        return len(self.real)

    @property
    def separable(self) -> bool:
        """Whether no unit mixes inputs, so that one tangent holds the whole Jacobian."""
        return MIXED not in self.sources

    @property
    def constant(self) -> bool:
        return bool((self.sources == CONSTANT).all())


def fold(program: Program, layout: Layout, lanes: int) -> list[Layer]:
    """Return the inputs as a first layer, the hidden layers, and the outputs as a last."""
    stack, size = _Stack(lanes), layout.input_size
    stack.reserve(size * size)
    nothing = _Form(stack, np.arange(0), np.zeros((0, size)), np.zeros((1, size)))
    flat = stack.add("linear", [nothing], sources=np.arange(size))
    stack.add("linear", [layout.run(program, flat, _step)])
    return stack.layers


def _step(position: int, node: Node, operands: list[_Form]) -> _Form:
    stack, size, operation = operands[0].stack, math.prod(node.shape), node.operation
    stack.reserve((1 + sum(len(operand.reads) for operand in operands)) * size)
    _require(size > 0 and all(array.size for array in operation.constants().values()))
    if isinstance(operation, Chebyshev):
        stack.reserve(len(operation.coefficients) * size)
        table = np.stack([np.broadcast_to(c, node.shape) for c in operation.coefficients])
        return stack.add("chebyshev", [operands[0].spread(node.shape)], curved=True, table=table)
    result = operation.run(*operands)
    _require(result.bias.shape == (1, *node.shape))
    _require(result.weights.shape == (len(result.reads), *node.shape))
    return result


def _require(holds: bool) -> None:
    if not holds:
        raise UnsupportedError("The program is too large or too irregular to fold into matrices.")


@dataclass
class _Stack:
    """The layers so far, and the source of each of their units."""

    lanes: int
    layers: list[Layer] = field(default_factory=list)
    sources: np.ndarray = field(default_factory=lambda: np.arange(0))
    reserved: int = 0

    def reserve(self, elements: int) -> None:
        """Count a matrix against the limits, before it is made."""
        self.reserved += elements
        _require(elements <= MAX_MATRIX and self.reserved <= MAX_TOTAL)

    def add(
        self,
        kind: str,
        parts: Sequence[_Form],
        curved: bool = False,
        table: np.ndarray | None = None,
        sources: np.ndarray | int | None = None,
    ) -> _Form:
        """Append a layer on operands of one shape, and return its result."""
        shape, size = parts[0].shape, parts[0].bias.size
        _require(len(self.layers) < MAX_LAYERS)
        self.reserve(len(parts) * size * size)
        self.reserve(sum(len(part.reads) for part in parts) * (size + self.lanes))
        reads, matrices = _aligned(parts)
        matrices = [matrix.reshape(len(reads), size) for matrix in matrices]
        if sources is None:
            sources = self._sources(reads, np.any(matrices, axis=0))
        slots = np.arange(-(-size // self.lanes) * self.lanes)
        units = np.minimum(slots, size - 1)
        layer = Layer(
            kind,
            len(self.sources),
            reads,
            np.hstack([matrix[:, units] for matrix in matrices]),
            np.hstack([part.bias.ravel()[units] for part in parts]),
            np.tile(slots < size, len(parts)),
            np.tile(np.broadcast_to(sources, size)[units], len(parts)),
            curved,
            None if table is None else table.reshape(len(table), size)[:, units],
        )
        self.layers.append(layer)
        self.sources = np.append(self.sources, layer.sources)
        identity = np.tile(np.eye(size), (len(parts), 1)).reshape(len(parts) * size, *shape)
        made = layer.start + np.flatnonzero(layer.real)
        return _Form(self, made, identity, np.zeros((1, *shape)), len(parts) == len(shape) == 1)

    def _sources(self, reads: np.ndarray, used: np.ndarray) -> np.ndarray | int:
        found = self.sources[reads, None]
        used = used & (found != CONSTANT)
        highest = np.where(used, found, CONSTANT).max(axis=0, initial=CONSTANT)
        return MIXED if (used & (found != highest)).any() else highest


@dataclass(frozen=True, eq=False)
class _Form(Operand):
    """The operand Σ row[reads[k]]·weights[k] + bias[0]. `reads` is sorted."""

    stack: _Stack
    reads: np.ndarray
    weights: np.ndarray
    bias: np.ndarray
    is_identity: bool = False

    @property
    def shape(self) -> Shape:
        return self.bias.shape[1:]

    @property
    def settled(self) -> _Form:
        """This operand, first computed as a layer of its own if it holds a large shift.

        The program subtracts a year's mean, or a mask's 10⁹, exactly. A folded map would not.
        """
        return self._computed if np.abs(self.bias).max() > LARGE_SHIFT else self

    @functools.cached_property
    def _computed(self) -> _Form:
        return self.stack.add("linear", [self])

    def spread(self, shape: Shape) -> _Form:
        weights = np.broadcast_to(self.weights, (len(self.reads), *shape))
        return _Form(self.stack, self.reads, weights, np.broadcast_to(self.bias, (1, *shape)))

    def __add__(self, other: Value) -> _Form:
        x = self.settled
        if isinstance(other, _Form):
            reads, (first, second) = _aligned([x, other.settled])
            return _Form(self.stack, reads, first + second, x.bias + other.settled.bias)
        bias = x.bias + other
        return _Form(self.stack, x.reads, x.weights, bias).spread(bias.shape[1:])

    def __mul__(self, other: Value) -> _Form:
        if isinstance(other, _Form):
            shape = np.broadcast_shapes(self.shape, other.shape)
            return self.stack.add("multiply", [self.spread(shape), other.spread(shape)], True)
        x = self.settled
        return _Form(self.stack, x.reads, x.weights * other, x.bias * other)

    def transform(self, linear: Any) -> _Form:
        x = self if isinstance(linear, Gather | Reshape) else self.settled
        is_plain = x.is_identity and isinstance(linear, Dense)
        weights = linear.weight.T.astype(float) if is_plain else linear.forward(x.weights)
        used = weights.any(axis=tuple(range(1, weights.ndim)))
        return _Form(self.stack, x.reads[used], weights[used], linear.forward(x.bias))

    def concatenate(self, others: Sequence[_Form], axis: int) -> _Form:
        parts = [self, *others]
        reads, matrices = _aligned(parts)
        bias = np.concatenate([part.bias for part in parts], axis + 1)
        return _Form(self.stack, reads, np.concatenate(matrices, axis + 1), bias)

    def apply(self, function: Function) -> _Form:
        _, slope, curvature = series.elementwise(function, np.ones(1), 2)
        sources = CONSTANT if series.is_zero(slope) else None
        return self.stack.add(function.name, [self], not series.is_zero(curvature), None, sources)

    def lookup(self, operation: Any) -> _Form:
        count, *entry = operation.table.shape
        shape, ones = (*self.shape, *entry), [1] * len(entry)
        self.stack.reserve(count * math.prod(shape))
        weights, bias = (part.reshape(*part.shape, *ones) for part in (self.weights, self.bias))
        codes = _Form(self.stack, self.reads, weights, bias).spread(shape)
        table = operation.table.reshape(count, *[1] * len(self.shape), *entry)
        table = np.broadcast_to(table, (count, *shape))
        return self.stack.add("lookup", [codes], table=table, sources=CONSTANT)


def _aligned(parts: Sequence[_Form]) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return the units that any part reads, and each part's weights on them."""
    if len(parts) == 1:
        return parts[0].reads, [parts[0].weights]
    reads = np.unique(np.concatenate([part.reads for part in parts]))
    matrices = [np.zeros((len(reads), *part.shape)) for part in parts]
    for matrix, part in zip(matrices, parts, strict=True):
        matrix[np.searchsorted(reads, part.reads)] = part.weights
    return reads, matrices
