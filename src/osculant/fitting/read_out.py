"""Linear read-outs, by least squares, from units that a program computes anyway."""

import itertools
from dataclasses import dataclass

import numpy as np
import scipy.linalg

from osculant.algebra import functions
from osculant.algebra.operand import concatenate
from osculant.fitting.encoding import pick
from osculant.program import Apply, Builder, Dense, Node, Program, Trace

MOST_UNITS = 1024
# The read-out is fitted as if each unit had this much noise, a few roundings of float32, so that
# it does not rely on differences between units that float32 loses.
_ROUNDING = 3e-7


@dataclass(frozen=True)
class ReadOut:
    """The flat `result` of a read-out, and its `residuals`, shaped like what was wanted."""

    result: Trace
    residuals: np.ndarray


class Trunk:
    """A copy of a model, open to additions, with the units that a read-out can use.

    The `tiers` are ever longer lists of units. The first has the model's features and hidden units.
    The second adds a function of each hidden unit's argument that is shaped like its slope, and the
    third its square.
    """

    def __init__(self, model: Program) -> None:
        self.builder = Builder()
        self.x = self.builder.input("x", (len(model.columns),))
        core: list[tuple[Node, Trace, Trace]] = []

        def copy(position: int, node: Node, operands: list[Trace]) -> Trace:
            result = self.builder.copy(position, node, operands)
            if node.stage == "core":
                core.append((node, operands[0], result))
            return result

        self.value = model.run({"x": self.x}, copy)["y"]
        self.builder.stage, self.features = "core", core[0][1]
        hidden, slopes = [], []
        for node, argument, result in core:
            if isinstance(node.operation, Apply):
                name = "cos" if node.operation.function == "sin" else "sigmoid"
                hidden.append(result)
                slopes.append(functions.apply(name, argument))
        squares = [each * each for each in hidden]
        self.tiers = list(itertools.accumulate([[self.features, *hidden], slopes, squares]))

    def read(
        self, parts: list[Trace], points: np.ndarray, wanted: np.ndarray, *added: Trace
    ) -> ReadOut:
        """Record the read-out that is nearest to `wanted` at the `points`.

        It reads `parts`, evenly thinned to `MOST_UNITS`, and all that is `added`.
        """
        joined = concatenate(parts, 0)
        kept = min(joined.shape[0], MOST_UNITS)
        units = concatenate([pick(joined, np.arange(kept) * joined.shape[0] // kept), *added], 0)
        values = self.builder.finish(units).evaluate({"x": points})["y"]
        layer = least_squares(values, wanted.reshape(len(points), -1))
        residuals = wanted - layer.run(values).reshape(wanted.shape)
        return ReadOut(self.builder.add(layer, units), residuals)


def least_squares(units: np.ndarray, wanted: np.ndarray) -> Dense:
    """The affine map from each row of `units` that is nearest to that of `wanted`."""
    centre, count = units.mean(0), units.shape[1]
    sizes = np.sqrt(np.mean(units**2, axis=0)) + 1e-30
    design = np.vstack([(units - centre) / sizes, np.eye(count) * _ROUNDING * len(units) ** 0.5])
    sides = np.vstack([wanted - wanted.mean(0), np.zeros((count, wanted.shape[1]))])
    projected, triangle = scipy.linalg.qr_multiply(design, sides.T, overwrite_a=True)
    weight = scipy.linalg.solve_triangular(triangle, projected.T).T / sizes
    return Dense(weight, wanted.mean(0) - weight @ centre)
