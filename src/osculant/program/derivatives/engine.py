"""Choose between the compiled and the general path, and keep what a program's next call reuses."""

from __future__ import annotations

import contextlib
import math
import weakref
from typing import TYPE_CHECKING

import numpy as np

from osculant.errors import UnsupportedError
from osculant.program.derivatives import general
from osculant.program.derivatives.layout import Goal, Layout, allocate

if TYPE_CHECKING:
    from osculant.program.derivatives.compiled.runner import Runner
    from osculant.program.program import Program

_ENGINES: weakref.WeakKeyDictionary[Program, Engine] = weakref.WeakKeyDictionary()
_REDONE_ELEMENTS = 2**22
_PACKED_ROWS = 256  # Fewer do not repay a second schedule.
# Elements of work that repay folding a program that is used once, and starting the compiler.
WORTH_FOLDING, WORTH_COMPILING = 2**18, 2**26


class Engine:
    """A program's layout and compiled sweeps. It does not hold the program, and dies with it."""

    def __init__(self, program: Program) -> None:
        self.layout = Layout(program)
        self.runners: dict[tuple[Goal, np.dtype, bool], Runner | None] = {}
        self.learned: dict[int, Program] = {}  # The companion's outputs up to each order.

    @staticmethod
    def of(program: Program) -> Engine:
        return _ENGINES.get(program) or _ENGINES.setdefault(program, Engine(program))

    def repays(self, program: Program, count: int, goal: Goal, start: int) -> bool:
        """Whether one call on `count` rows repays the compiled path's `start` and its folding."""
        work = count * general.row_elements(program, self.layout, goal)
        weights = (a.size for n in program.nodes for a in n.operation.constants().values())
        # The first test spares a small call the walk over the weights.
        return work > start and work > start + 4 * sum(weights)

    def differentiate(
        self, program: Program, rows: np.ndarray, goal: Goal, compiled: bool
    ) -> tuple[list[np.ndarray], np.ndarray | None]:
        """Return the results for flat rows from `Layout.join`.

        If all the rows were found to be finite and inside the domain, marks that say so come too.
        """
        packed = goal == "value" and len(rows) >= _PACKED_ROWS
        runner = self._runner(program, goal, rows.dtype, packed) if compiled else None
        if runner is None:
            return general.differentiate(program, self.layout, rows, goal), None
        results = allocate(rows, self.layout.shapes[goal])
        inside, finite = runner(rows, results)
        if not finite and np.isfinite(rows).all():
            self._redo(program, rows, goal, results)
        return results, np.zeros(len(rows), bool) if inside and finite else None

    def _runner(self, program: Program, goal: Goal, dtype: np.dtype, packed: bool) -> Runner | None:
        if (goal, dtype, packed) not in self.runners:
            from osculant.program.derivatives.compiled.code import Machine
            from osculant.program.derivatives.compiled.runner import Runner

            runner = None
            with contextlib.suppress(UnsupportedError):
                runner = Runner(program, self.layout, goal, Machine.host(dtype), packed)
            if packed and runner is None:
                runner = self._runner(program, goal, dtype, False)
            self.runners[goal, dtype, packed] = runner
        return self.runners[goal, dtype, packed]

    def _redo(
        self, program: Program, rows: np.ndarray, goal: Goal, results: list[np.ndarray]
    ) -> None:
        """Hand the rows with an infinite or NaN result to the general path.

        In a folded matrix one such unit spoils its neighbours, and the vector functions give up on
        extreme arguments.
        """
        size = max(1, _REDONE_ELEMENTS // sum(math.prod(each.shape[1:]) for each in results))
        for start in range(0, len(rows), size):
            parts = [each[start : start + size] for each in results]
            finite = [np.isfinite(part).reshape(len(part), -1).all(axis=1) for part in parts]
            spoiled = ~np.all(finite, axis=0)
            again = general.differentiate(program, self.layout, rows[start:][:size][spoiled], goal)
            for part, found in zip(parts, again, strict=True):
                part[spoiled] = found
