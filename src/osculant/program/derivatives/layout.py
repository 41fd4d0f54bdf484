"""A program seen as a map from one flat row of inputs to one flat row of outputs."""

from __future__ import annotations

import math
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np

from osculant.algebra.arrays import Shape, to_numpy
from osculant.algebra.operand import Value, concatenate, transform
from osculant.errors import LimitError
from osculant.program.interpreter import Step
from osculant.program.linear import Gather, Reshape

if TYPE_CHECKING:
    from osculant.program.program import Program

# The last thing to compute. Each brings the value, and the last two the gradient as well.
Goal: TypeAlias = Literal["value", "gradient", "hessian", "laplacian"]

MAX_RESULT_BYTES = 2**34
_REALS = (np.dtype(np.float32), np.dtype(np.float64))


class Layout:
    """The shapes of a program's inputs and outputs, and their places in the flat rows.

    One input or output keeps its shape in the results; several share one flat axis.
    """

    def __init__(self, program: Program) -> None:
        self.inputs = {name: program.nodes[at].shape for name, at in program.inputs.items()}
        self.outputs = {name: program.nodes[at].shape for name, at in program.outputs.items()}
        self.by, self.of = _joined(self.inputs), _joined(self.outputs)
        self.input_size, self.output_size = math.prod(self.by), math.prod(self.of)
        gradient = self.of + self.by
        self.shapes: dict[Goal, list[Shape]] = {
            "value": [self.of],
            "gradient": [self.of, gradient],
            "hessian": [self.of, gradient, gradient + self.by],
            "laplacian": [self.of, gradient, self.of],
        }
        self.domains = program.domains

    def bounds(self) -> np.ndarray:
        """Return the low and the high end of each flat input, in float64."""
        widest = -sys.float_info.max, sys.float_info.max  # Infinities are out of bounds.
        bounds = np.tile(widest, (self.input_size, 1))
        for name, places in _places(self.inputs).items():
            if domain := self.domains.get(name):
                bounds[places, 0], bounds[places, 1] = domain.low, domain.high
        return bounds.clip(*widest)

    def is_flat(self, rows: object) -> bool:
        """Whether `join` would leave the program's one argument as it is."""
        return (
            type(rows) is np.ndarray
            and rows.shape[1:] == self.by == (self.input_size,)
            and rows.dtype in _REALS
            and rows.flags.c_contiguous
            and rows.flags.aligned
            and len(self.inputs) == 1
        )

    def join(self, inputs: Mapping[str, Any]) -> np.ndarray:
        """Return checked inputs as flat, contiguous NumPy rows."""
        parts = [
            to_numpy(inputs[name]).reshape(len(inputs[name]), math.prod(shape))
            for name, shape in self.inputs.items()
        ]
        rows = parts[0] if len(parts) == 1 else np.hstack(parts)
        return rows if rows.flags.c_contiguous and rows.flags.aligned else rows.copy()

    def run(self, program: Program, flat: Value, step: Step | None = None) -> Value:
        """Interpret the program on a flat operand, and return a flat one."""
        inputs = dict.fromkeys(self.inputs, flat)
        if list(self.inputs.values()) != [(self.input_size,)]:
            for name, places in _places(self.inputs).items():
                inputs[name] = transform(Gather(places), flat)
        parts = [
            part if len(shape) == 1 else transform(Reshape((math.prod(shape),)), part)
            for part, shape in zip(
                program.run(inputs, step).values(), self.outputs.values(), strict=True
            )
        ]
        return parts[0] if len(parts) == 1 else concatenate(parts, 0)

    def split(self, result: Any) -> Any:
        """Return a result as calling the program would: by name, if there are several outputs."""
        if len(self.outputs) == 1:
            return result
        parts, start = {}, 0
        for name, shape in self.outputs.items():
            part = result[:, start : (start := start + math.prod(shape))]
            parts[name] = part.reshape((len(result), *shape, *result.shape[2:]))
        return parts


def allocate(rows: np.ndarray, shapes: list[Shape]) -> list[np.ndarray]:
    """Return an empty result of each shape for each row."""
    count, dtype = len(rows), rows.dtype
    size = count * sum(map(math.prod, shapes)) * dtype.itemsize
    if size > MAX_RESULT_BYTES:
        raise LimitError(
            f"The derivatives would take {size / 2**30:,.0f} GiB; the limit is "
            f"{MAX_RESULT_BYTES // 2**30} GiB. Pass fewer rows at a time, or a lower order."
        )
    return [np.empty((count, *shape), dtype) for shape in shapes]


def _joined(shapes: Mapping[str, Shape]) -> Shape:
    first, *others = shapes.values()
    return (sum(map(math.prod, shapes.values())),) if others else first


def _places(shapes: Mapping[str, Shape]) -> dict[str, np.ndarray]:
    places, start = {}, 0
    for name, shape in shapes.items():
        places[name] = np.arange(start, start + math.prod(shape)).reshape(shape)
        start += math.prod(shape)
    return places
