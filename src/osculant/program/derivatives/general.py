"""Derivatives of any program in NumPy, a block of rows at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from osculant.algebra.jets import Bend, Jet, sweep
from osculant.algebra.operand import Value
from osculant.algebra.series import Series
from osculant.errors import LimitError
from osculant.program.composites import Contract
from osculant.program.derivatives.blocks import blocks
from osculant.program.derivatives.layout import Goal, Layout, allocate
from osculant.program.graph import Node
from osculant.program.operations import Chebyshev

if TYPE_CHECKING:
    from osculant.program.program import Program

BLOCK_ELEMENTS = 2**21
MAX_ROW_ELEMENTS = 2**29  # Held at once for a single row.


def differentiate(
    program: Program, layout: Layout, rows: np.ndarray, goal: Goal
) -> list[np.ndarray]:
    """Return the value and each derivative up to `goal`, for flat rows."""
    program = program.cast(rows)
    results = allocate(rows, layout.shapes[goal])

    def block(part: slice) -> Sequence[np.ndarray]:
        if goal == "value":
            return [layout.run(program, rows[part])]
        return _sweep(program, layout, rows[part], goal)

    _fill(results, block, row_elements(program, layout, goal))
    return results


def taylor_coefficients(
    program: Program, layout: Layout, rows: np.ndarray, directions: np.ndarray, order: int
) -> np.ndarray:
    """Return the coefficients of t ↦ program(rows + t·directions) up to t^order, on a last axis."""
    program = program.cast(rows)
    results = allocate(rows, [(*layout.of, order + 1)])

    def block(part: slice) -> Sequence[np.ndarray]:
        line = Series([rows[part], directions[part], *[0] * order][: order + 1])
        result = layout.run(program, line)
        return [np.stack([result.array(k) for k in range(order + 1)], -1)]

    _fill(results, block, 8 * (order + 1) * max(_sizes(program)))
    return results[0]


def row_elements(program: Program, layout: Layout, goal: Goal) -> int:
    """Estimate the numbers that are held at once for each row."""
    sizes = _sizes(program)
    if goal == "value":
        return 8 * max(sizes)
    tangents = 0 if goal == "gradient" else layout.input_size
    hessians = 2 * layout.output_size * tangents**2 if goal == "hessian" else 0
    return (tangents + 4) * sum(sizes) + 3 * layout.output_size * max(sizes) + hessians


def _sizes(program: Program) -> list[int]:
    """The elements in a row of each node. A contraction holds its products before their sum."""
    sizes = [math.prod(node.shape) for node in program.nodes]
    for position, node in enumerate(program.nodes):
        if isinstance(node.operation, Contract):
            sizes[position] *= program.nodes[node.operands[0]].shape[node.operation.axis]
    return sizes


def _fill(
    results: list[np.ndarray], block: Callable[[slice], Sequence[np.ndarray]], elements: int
) -> None:
    if elements > MAX_ROW_ELEMENTS:
        raise LimitError(
            f"These derivatives need about {elements:,} numbers of working memory for each row; "
            f"the limit is {MAX_ROW_ELEMENTS:,}. Ask for a lower order, or for "
            "`taylor_coefficients` along the directions that matter."
        )
    size = max(1, BLOCK_ELEMENTS // elements)
    with np.errstate(all="ignore"):  # Far outside its domain a model may give inf or NaN.
        for part in blocks(len(results[0]), size):
            for result, found in zip(results, block(part), strict=True):
                result[part] = found.reshape(result[part].shape)


def _sweep(program: Program, layout: Layout, rows: np.ndarray, goal: Goal) -> list[np.ndarray]:
    count, size = rows.shape
    tangents = np.eye(0 if goal == "gradient" else size, size, dtype=rows.dtype)[:, None]
    result = layout.run(program, Jet([], rows, tangents), _step)
    square = (size, size) if goal == "hessian" else ()
    total = np.zeros((count, layout.output_size, *square), rows.dtype)

    def add(bend: Bend) -> None:
        weights, left, right = bend
        if goal == "laplacian":
            total[...] += np.einsum("oru,ru->ro", weights, np.einsum("iru,iru->ru", left, right))
            return
        for output, weight in enumerate(weights):
            total[:, output] += (left * weight).transpose(1, 0, 2) @ right.transpose(1, 2, 0)

    found = [result.value, sweep(result, add).transpose(1, 0, 2)]
    if goal == "gradient":
        return found
    return [*found, (total + total.mT) * 0.5 if goal == "hessian" else total]


def _step(position: int, node: Node, operands: list[Value]) -> Value:
    if isinstance(node.operation, Chebyshev):
        return operands[0].elementwise(node.operation.run)
    return node.operation.run(*operands)
