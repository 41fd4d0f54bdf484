"""Turn a schedule into a table of words, and compile the driver that walks such tables.

An instruction is its routine's address, its own length, and three words for each argument: a
number or an address, the home that it is counted from, and the step between rows.
"""

from __future__ import annotations

import ctypes
import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir

from osculant.program.derivatives.compiled.code import WORD, Code, Machine, Matrix, Number
from osculant.program.derivatives.compiled.instructions import SECOND, Listing, Place

_ABSOLUTE = SECOND + 1  # The home of numbers and of constants' addresses, which is always 0.
_ALIGNMENT = 64


class Table:
    """A schedule in the form that the driver reads, with the constants that it points to.

    The words begin with the block's rows, the bytes that a row takes in each of the call's arrays,
    and the table's length.
    """

    def __init__(self, schedule: Listing, row_bytes: list[int]) -> None:
        machine = schedule.machine
        arrays = [
            argument
            for instruction in schedule.instructions
            for argument in instruction.arguments.values()
            if isinstance(argument, np.ndarray)
        ]
        self.constants = aligned_zeros(sum(array.nbytes + _ALIGNMENT for array in arrays))
        base, used = self.constants.ctypes.data, 0
        words = [schedule.block, *row_bytes, *[0] * (SECOND - len(row_bytes)), 0]
        for instruction in schedule.instructions:
            names = _keywords(instruction.routine)
            words += [
                _routine(machine, instruction.routine, instruction.variant),
                3 * len(names) + 2,
            ]
            for argument in (instruction.arguments[name] for name in names):
                if isinstance(argument, Place):
                    words += [
                        argument.offset * machine.dtype.itemsize,
                        argument.home,
                        argument.step,
                    ]
                elif isinstance(argument, np.ndarray):
                    self.constants[used : used + argument.nbytes] = argument.ravel().view(np.uint8)
                    words += [base + used, _ABSOLUTE, argument.shape[1] if argument.ndim > 1 else 0]
                    used += -(-argument.nbytes // _ALIGNMENT) * _ALIGNMENT
                else:
                    words += [argument, _ABSOLUTE, 0]
        words[SECOND + 1] = len(words)
        self.words = np.array(words, np.int64)


def aligned_zeros(size: int) -> np.ndarray:
    """Return bytes that start on a cache line."""
    memory = np.zeros(size + _ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % _ALIGNMENT :][:size]


@functools.cache
def driver() -> Callable[..., int]:
    """Compile `run(words, span, workspace, rows, value, gradient, second)`, all arrays.

    It takes blocks from span[0], which it advances atomically, until span[1], so that any number of
    threads can call it with a workspace each. It returns the routines' flags, and holds no GIL.
    """
    code = Code(Machine.host(np.dtype(float)), 7)
    # NumPy's binary interface puts an array's data pointer first after the object's header.
    words, span, *arrays = ((each + object.__basicsize__).word(0) for each in code.parameters)
    homes = code.ir.alloca(WORD, _ABSOLUTE + 1)
    code.ir.store(WORD(0), code.ir.gep(homes, [WORD(_ABSOLUTE)]))
    block, stop = words.word(0), span.word(1)
    claim, work, walk, done = (code.ir.append_basic_block() for _ in range(4))
    code.ir.branch(claim)

    code.ir.position_at_end(claim)
    first = Number(code, code.ir.atomic_rmw("add", span.pointer(WORD), block.value, "monotonic"))
    code.ir.cbranch(stop <= first, done, work)

    code.ir.position_at_end(work)
    for home, array in enumerate(arrays):
        start = array + first * words.word(home) if home else array
        code.ir.store(start.value, code.ir.gep(homes, [WORD(home)]))
    position = code.variable(WORD(SECOND + 2))
    code.ir.branch(walk)

    code.ir.position_at_end(walk)
    at = Number(code, code.ir.load(position))
    routine = words.word(at).pointer(ir.FunctionType(WORD, [WORD] * 3))
    arguments, rows = words + (at + 2) * 8, block.at_most(stop - first)
    flags = code.ir.call(routine, [arguments.value, code.ir.ptrtoint(homes, WORD), rows.value])
    code.ir.store(code.ir.or_(code.ir.load(code.status), flags), code.status)
    at += words.word(at + 1)
    code.ir.store(at.value, position)
    code.ir.cbranch(words.word(SECOND + 1) <= at, claim, walk)

    code.ir.position_at_end(done)
    return ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.py_object] * 7)(code.finish())


@functools.cache
def _routine(machine: Machine, routine: Callable[..., None], variant: tuple[Any, ...]) -> int:
    code = Code(machine, 3)
    words, homes, rows = code.parameters
    arguments: dict[str, Number | Matrix] = {}
    for index, name in enumerate(_keywords(routine)):
        word, home, step = (words.word(3 * index + part) for part in range(3))
        word += homes.word(home)
        is_matrix = routine.__annotations__[name] == "Matrix"
        arguments[name] = Matrix(word.pointer(code.real), step) if is_matrix else word
    routine(code, rows, *variant, **arguments)
    return code.finish()


@functools.cache
def _keywords(routine: Callable[..., None]) -> list[str]:
    return inspect.getfullargspec(routine).kwonlyargs
