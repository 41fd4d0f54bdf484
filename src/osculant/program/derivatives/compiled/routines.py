"""The steps of a sweep over a block of rows, each written once for any sizes.

A routine's positional parameters pick a variant when it is compiled. Its keyword parameters are
read when it runs. `rows` counts the block's rows, and a matrix with `repeats` has that many rows
for each of them: one for each input (tangents) or each output (adjoints).
"""

from __future__ import annotations

import contextlib
import math

from llvmlite import ir

from osculant.algebra import functions, series
from osculant.algebra.operand import Value
from osculant.program.derivatives.compiled.code import WORD, Code, Matrix, Number
from osculant.program.derivatives.compiled.vectors import Vector

OUTSIDE, NOT_FINITE = 1, 2  # Flags in a routine's result.


class Total:
    """A vector that a loop updates."""

    def __init__(self, code: Code, initial: Value = 0) -> None:
        self.code, self.address = code, code.variable(Vector.of(code, initial).value)

    def get(self) -> Vector:
        return Vector(self.code, self.code.ir.load(self.address))

    def set(self, value: Value) -> None:
        self.code.ir.store(Vector.of(self.code, value).value, self.address)

    def add(self, term: Vector) -> None:
        self.set(self.get() + term)


def check_finite(code: Code, value: ir.Value) -> None:
    zero = code.ir.fsub(value, value)
    code.report(code.ir.fcmp_unordered("uno", zero, zero), NOT_FINITE)


def load(
    code: Code, rows: Number, *, target: Matrix, source: Matrix, bounds: Number, width: Number
) -> None:
    with code.loop(rows) as row, code.loop(width) as column:
        copy_input(code, target.at(row, column), source.at(row), bounds, column)


def copy_input(code: Code, target: Matrix, row: Matrix, bounds: Number, column: Number) -> None:
    """Copy one input, and report it if it leaves `bounds`: pairs of float64, low then high."""
    double, x = ir.DoubleType(), row.at(0, column).read(code.real)
    limits = Matrix(bounds.pointer(double), code.number(2))
    target.write(x)
    for end, relation in enumerate("<>"):
        limit = limits.at(column, end).read(double)
        code.report(code.ir.fcmp_unordered(relation, code.ir.fpext(x, double), limit), OUTSIDE)


def store(
    code: Code, rows: Number, *, target: Matrix, source: Matrix, repeats: Number, width: Number
) -> None:
    """Copy results: whole vectors, then the reals that are left."""
    pieces = (code.vector, 0, code.lanes), (code.real, width - width % code.lanes, 1)
    with code.loop(rows * repeats) as row:
        for kind, start, step in pieces:
            with code.loop(width, start, step) as column:
                x = source.at(row, column).read(kind)
                target.at(row, column).write(x)
                check_finite(code, x)


def product(
    code: Code,
    rows: Number,
    vectors: int,
    *,
    target: Matrix,
    initial: Matrix,
    source: Matrix,
    repeats: Number,
    reads: Number,
    count: Number,
    weights: Matrix,
) -> None:
    """target = initial + source[:, reads]·weights, for a panel that is `vectors` wide.

    A tile of sums stays in registers, as in Goto and van de Geijn (2008).
    """
    columns = range(0, vectors * code.lanes, code.lanes)
    total, done = rows * repeats, code.number(0)
    tallest = min(8, code.machine.registers * 3 // 4 // vectors)
    for height in (tallest, tallest // 2, 1):
        with code.loop(total, done, height) as top:
            lines = [source.at(top + row) for row in range(height)]
            sums = [
                [Total(code, Vector.read(initial.at(top + row, column))) for column in columns]
                for row in range(height)
            ]
            with code.loop(count) as k:
                panel = [Vector.read(weights.at(k, column)) for column in columns]
                unit = reads.word(k)
                for line, totals in zip(lines, sums, strict=True):
                    x = Vector.repeated(line.at(0, unit))
                    for weight, each in zip(panel, totals, strict=True):
                        each.add(x * weight)
            for row, totals in enumerate(sums):
                for column, each in zip(columns, totals, strict=True):
                    target.at(top + row, column).write(each.get().value)
        done = total - (total - done) % height


def scale(
    code: Code,
    rows: Number,
    single: bool,
    *,
    target: Matrix,
    source: Matrix,
    factors: Matrix,
    repeats: Number,
    width: Number,
) -> None:
    """target = source·factors. If `single`, `repeats` is one, and its loop is left out."""
    with code.loop(rows) as row, code.loop(width, 0, code.lanes) as column:
        factor = Vector.read(factors.at(row, column))
        first = row * repeats
        with contextlib.nullcontext(row) if single else code.loop(first + repeats, first) as line:
            target.at(line, column).write((Vector.read(source.at(line, column)) * factor).value)


def activate(
    code: Code,
    rows: Number,
    kind: str,
    differentiated: bool,
    *,
    values: Matrix,
    slopes: Matrix,
    curvatures: Matrix,
    width: Number,
    table: Matrix,
    count: Number,
) -> None:
    """Replace each unit by its layer's nonlinear step, and if asked note its two derivatives."""
    targets = (values, slopes, curvatures) if differentiated else (values,)

    def write(row: Number, column: Number, results: list[Value]) -> None:
        for target, result in zip(targets, results, strict=False):
            target.at(row, column).write(Vector.of(code, result).value)

    with code.loop(rows) as row, code.loop(width, 0, code.lanes) as column:
        x = Vector.read(values.at(row, column))
        if kind == "multiply":
            other = Vector.read(values.at(row, column + width))
            write(row, column, [x * other, other, 1])
            write(row, column + width, [0, x, 1])
        elif kind == "chebyshev":
            write(row, column, _clenshaw(x, table.at(0, column), count))
        else:
            write(row, column, series.elementwise(functions.named(kind), x, 2))


def _clenshaw(x: Vector, coefficients: Matrix, count: Number) -> list[Value]:
    """b_k = c_k + 2x·b_(k+1) − b_(k+2) and p = c_0 + x·b_1 − b_2 (Clenshaw, 1955), on series."""
    last, before = ([Total(x.code) for _ in range(3)] for _ in range(2))

    def advance(factor: series.Series, k: Number | int) -> series.Series:
        first, second = (series.Series([t.get() for t in totals]) for totals in (last, before))
        return factor * first + (-second + Vector.read(coefficients.at(k)))

    with x.code.loop(count, 1) as done:
        terms = advance(series.Series([x * 2, 2, 0]), count - done).terms
        for old, new, term in zip(before, last, terms, strict=True):
            old.set(new.get())
            new.set(term)
    return series.elementwise(lambda line: advance(line, 0), x, 2)


def lookup(
    code: Code, rows: Number, *, values: Matrix, width: Number, table: Matrix, count: Number
) -> None:
    """Replace each code by its entry in the unit's column of `table`, and a bad code by NaN."""
    with code.loop(rows) as row, code.loop(width) as column:
        place = values.at(row, column)
        x = place.read(code.real)
        in_range = code.ir.and_(
            code.ir.fcmp_ordered(">=", x, code.real(0)),
            code.ir.fcmp_ordered("<", x, code.ir.sitofp(count.value, code.real)),
        )
        whole = code.ir.fptosi(code.ir.select(in_range, x, code.real(0)), WORD)
        known = code.ir.fcmp_ordered("==", x, code.ir.sitofp(whole, code.real))
        entry = table.at(Number(code, whole), column).read(code.real)
        place.write(code.ir.select(known, entry, code.real(math.nan)))
        check_finite(code, place.read(code.real))
