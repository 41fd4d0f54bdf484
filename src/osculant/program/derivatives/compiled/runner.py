"""Run a program's schedule on any number of rows, on as many threads as pay."""

from __future__ import annotations

import math

import numpy as np

from osculant.errors import UnsupportedError
from osculant.program.derivatives.blocks import blocks
from osculant.program.derivatives.compiled import layers, linking, threads
from osculant.program.derivatives.compiled.code import Machine
from osculant.program.derivatives.compiled.packing import PackedSchedule
from osculant.program.derivatives.compiled.routines import NOT_FINITE, OUTSIDE
from osculant.program.derivatives.compiled.schedule import Schedule
from osculant.program.derivatives.layout import Goal, Layout
from osculant.program.program import Program

MAX_WORKSPACE_BYTES = 2**28
THREAD_WORK = 2**18  # Vector operations that repay waking a thread.
SLICE_WORK = 2**30  # Vector operations between returns to Python, where Ctrl-C is noticed.


class Runner:
    """One program's compiled sweep, for one goal and type. Threads may share it.

    A `packed` one gives values alone, and needs at least as many rows as a vector has lanes.
    """

    def __init__(
        self, program: Program, layout: Layout, goal: Goal, machine: Machine, packed: bool = False
    ) -> None:
        with np.errstate(all="ignore"):  # Weights that overflow give rows that are not finite.
            folded = layers.fold(program, layout, 1 if packed else machine.lanes)
            schedule = (
                PackedSchedule(folded, layout, machine)
                if packed
                else Schedule(folded, layout, goal, machine)
            )
        self.dtype, self.workspace_bytes = machine.dtype, schedule.size * machine.dtype.itemsize
        if self.workspace_bytes > MAX_WORKSPACE_BYTES:
            raise UnsupportedError("The program's tangents are too large for a block of rows.")
        sizes = map(math.prod, (layout.by, *layout.shapes[goal]))
        self.pack = schedule.pack
        self.table = linking.Table(schedule, [self.pack * n * self.dtype.itemsize for n in sizes])
        self.seeds, self.block, self.work = schedule.seeds(), schedule.block, schedule.work
        self.drive = linking.driver()
        self.idle: list[tuple[np.ndarray, np.ndarray]] = []

    def __call__(self, rows: np.ndarray, results: list[np.ndarray]) -> tuple[bool, bool]:
        """Fill in the results. Say whether all rows were in bounds and all results are finite."""
        flags = self._run(rows, results)
        if len(rows) % self.pack:
            flags |= self._run(rows[-self.pack :], [each[-self.pack :] for each in results])
        return not flags & OUTSIDE, not flags & NOT_FINITE

    def _run(self, rows: np.ndarray, results: list[np.ndarray]) -> int:
        count = len(rows) // self.pack
        arrays = (rows, *results, rows, rows)[:4]  # Lower goals leave the last ones unread.
        span, workspace = space = self._space()
        if count <= self.block or count * self.work < 2 * THREAD_WORK:
            span[0], span[1] = 0, count
            flags = self.drive(self.table.words, span, workspace, *arrays)
        else:
            flags = self._share(span, workspace, arrays)
        self.idle.append(space)  # Not after an exception, when a thread may still use the span.
        return flags

    def _share(
        self, span: np.ndarray, workspace: np.ndarray, arrays: tuple[np.ndarray, ...]
    ) -> int:
        def assist() -> int:
            space = self._space()
            flags = self.drive(self.table.words, span, space[1], *arrays)
            self.idle.append(space)
            return flags

        count, flags = len(arrays[0]) // self.pack, 0
        workers = min(
            threads.available(), count * self.work // THREAD_WORK, -(-count // self.block)
        )
        size = workers * self.block * max(1, SLICE_WORK // (self.work * self.block))
        for part in blocks(count, size):
            span[0], span[1] = part.start, part.stop
            helpers = threads.start(assist, workers - 1)
            flags |= self.drive(self.table.words, span, workspace, *arrays)
            for helper in helpers:
                flags |= 0 if helper.cancel() else helper.result()
        return flags

    def _space(self) -> tuple[np.ndarray, np.ndarray]:
        try:
            return self.idle.pop()
        except IndexError:
            workspace = linking.aligned_zeros(self.workspace_bytes).view(self.dtype)
            workspace[self.seeds] = 1
            return np.zeros(2, np.int64), workspace
