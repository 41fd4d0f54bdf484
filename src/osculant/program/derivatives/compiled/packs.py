"""The routines for packs of rows, where a vector holds one unit of as many rows as it has lanes.

`rows` counts packs. In the workspace a pack is one line, with unit k in its kth vector, so the
elementwise routines apply to it as they are.
"""

from __future__ import annotations

from llvmlite import ir

from osculant.program.derivatives.compiled.code import Code, Machine, Matrix, Number
from osculant.program.derivatives.compiled.routines import Total, check_finite, copy_input
from osculant.program.derivatives.compiled.vectors import Vector

HEIGHTS = (6, 3, 1)  # Units in a tile of sums.


def block_of(machine: Machine) -> int:
    """The packs in a block: as many as leave the tallest tile in registers."""
    return machine.registers * 3 // 4 // HEIGHTS[0]


def load(
    code: Code, rows: Number, *, target: Matrix, source: Matrix, bounds: Number, width: Number
) -> None:
    lanes = code.number(code.lanes)
    with code.loop(rows) as pack, code.loop(width) as column, code.loop(lanes) as lane:
        place = target.at(pack, column * lanes + lane)
        copy_input(code, place, source.at(pack * lanes + lane), bounds, column)


def product(
    code: Code,
    rows: Number,
    height: int,
    *,
    target: Matrix,
    source: Matrix,
    reads: Number,
    count: Number,
    weights: Matrix,
) -> None:
    """Compute `height` units for a whole block. The weights' last row is the bias."""
    packs, units = range(block_of(code.machine)), range(height)
    sums = [[Total(code, Vector.repeated(weights.at(count, u))) for _ in packs] for u in units]
    with code.loop(count) as k:
        column = reads.word(k) * code.lanes
        operands = [Vector.read(source.at(pack, column)) for pack in packs]
        for unit, totals in enumerate(sums):
            weight = Vector.repeated(weights.at(k, unit))
            for operand, total in zip(operands, totals, strict=True):
                total.add(operand * weight)
    for unit, totals in enumerate(sums):
        for pack, total in enumerate(totals):
            target.at(pack, unit * code.lanes).write(total.get().value)


def store(
    code: Code,
    rows: Number,
    wide: bool,
    *,
    target: Matrix,
    source: Matrix,
    reads: Number,
    width: Number,
) -> None:
    """Copy the units `reads` to each row. If they are `wide` enough, go by overlapping squares."""
    lanes = code.lanes
    side = lanes if wide else 1
    with code.loop(rows) as pack, code.loop(width + (side - 1), 0, side) as start:
        left = start.at_most(width - side)
        units = [source.at(pack, reads.word(left + k) * lanes) for k in range(side)]
        vectors = [unit.read(code.vector) for unit in units]
        for vector in vectors:
            check_finite(code, vector)
        lines = (
            _transposed(code, vectors)
            if wide
            else [units[0].at(0, lane).read(code.real) for lane in range(lanes)]
        )
        for lane, line in enumerate(lines):
            target.at(pack * lanes + lane, left).write(line)


def _transposed(code: Code, vectors: list[ir.Value]) -> list[ir.Value]:
    """log₂ n perfect shuffles transpose n vectors of n lanes (Stone, 1971)."""
    half = code.lanes // 2
    mixed = [lane + side for lane in range(code.lanes) for side in (0, code.lanes)]
    for _ in range(code.lanes.bit_length() - 1):
        vectors = [
            code.shuffle(first, second, picks)
            for first, second in zip(vectors[:half], vectors[half:], strict=True)
            for picks in (mixed[: code.lanes], mixed[code.lanes :])
        ]
    return vectors
