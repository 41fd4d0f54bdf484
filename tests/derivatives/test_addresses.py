"""The machine code stays inside its arrays, whatever a model file holds."""

import contextlib
import ctypes
import functools

import msgspec
import numpy as np
import pytest
from llvmlite import ir

from osculant import OsculantError, derivatives, load
from osculant.program import Builder, Chebyshev, Dense, Lookup, validation
from osculant.program.derivatives.compiled import code, linking, runner
from osculant.program.derivatives.layout import Layout, allocate

READ, WRITE = 0, 1


@pytest.fixture(scope="module")
def traced():
    """Routines of their own that note each access to a real, in place of the plain ones."""
    accesses = []
    note = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 3)(lambda *access: accesses.append(access))
    signature = ir.FunctionType(ir.VoidType(), [code.WORD] * 3)

    def watch(place, kind, action):
        body = place.step.code
        element, count = getattr(kind, "element", kind), getattr(kind, "count", 1)
        size = count * (4 if element == ir.FloatType() else 8)
        callback = body.number(ctypes.cast(note, ctypes.c_void_p).value).pointer(signature)
        address = body.ir.ptrtoint(place.pointer, code.WORD)
        body.ir.call(callback, [address, code.WORD(size), code.WORD(action)])

    read, write = code.Matrix.read, code.Matrix.write
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(code.Matrix, "read", lambda m, t: watch(m, t, READ) or read(m, t))
        patch.setattr(code.Matrix, "write", lambda m, v: watch(m, v.type, WRITE) or write(m, v))
        patch.setattr(linking, "_routine", functools.cache(linking._routine.__wrapped__))
        yield accesses


def assert_in_bounds(accesses, program, rows, goal, packed=False):
    layout = Layout(program)
    rows = layout.join({"x": rows})
    sweep = runner.Runner(program, layout, goal, code.Machine.host(rows.dtype), packed)
    results = allocate(rows, layout.shapes[goal])
    accesses.clear()
    sweep(rows, results)
    starts, sizes, actions = np.array(accesses).T

    def within(*arrays):
        ends = [(array.ctypes.data, array.ctypes.data + array.nbytes) for array in arrays]
        return np.any([(low <= starts) & (starts + sizes <= high) for low, high in ends], axis=0)

    writable = within(sweep.idle[0][1], *results)
    assert (writable | (actions == READ) & within(rows, sweep.table.constants)).all()
    for result in results:  # No byte of `np.empty` reaches the caller.
        chosen = within(result) & (actions == WRITE)
        written = np.zeros(result.nbytes, bool)
        for start, size in zip(starts[chosen] - result.ctypes.data, sizes[chosen], strict=True):
            written[start : start + size] = True
        assert written.all()


@pytest.mark.parametrize(("goal", "count"), [("hessian", 1), ("hessian", 7), ("laplacian", 2)])
def test_every_operation_stays_in_bounds(traced, program, sample, goal, count):
    assert_in_bounds(traced, program, sample(program, count), goal)


def test_a_last_short_block_stays_in_bounds(traced, network, sample):
    program = network(5, (33, 3), outputs=2)
    for goal in ("value", "gradient", "hessian"):
        assert_in_bounds(traced, program, sample(program, 25), goal)


def test_packs_stay_in_bounds(traced, program, network, sample):
    for each in (program, network(outputs=11)):
        assert_in_bounds(traced, each, sample(each, 43), "value", packed=True)


def test_wild_category_codes_stay_in_bounds(traced, table_model):
    rows = np.zeros((8, 4))
    rows[:, 2] = [-1, 3, 2.5, 1e9, -1e300, np.inf, -np.inf, np.nan]
    assert_in_bounds(traced, table_model, rows, "hessian")
    assert_in_bounds(traced, table_model, rows, "value", packed=True)


@pytest.mark.parametrize(
    ("operation", "shape"),
    [
        (Lookup(np.zeros((0, 900))), (2, 900)),
        (Dense(np.zeros((900, 2)), np.zeros((0, 900))), (900,)),
        (Dense(np.ones((3, 2)), np.ones((5, 3))), (3,)),
        (Dense(np.ones((3, 2)), np.ones((5, 1, 3))), (0, 3)),
        (Dense(np.ones((3, 2, 4))), (2,)),
        (Dense(np.ones((0, 2))), (0,)),
        (Dense(np.ones((3, 2))), (900,)),
        (Chebyshev(np.ones((0, 2))), (2,)),
        (Chebyshev(np.ones((4, 3))), (2,)),
    ],
)
def test_arrays_that_belie_their_node_are_never_compiled(operation, shape, tmp_path, monkeypatch):
    builder = Builder()
    sound = builder.finish(builder.input("x", (2,)) * 2.0)
    node = msgspec.structs.replace(sound.nodes[1], operation=operation, shape=shape)
    with monkeypatch.context() as patch:
        patch.setattr(validation, "check", lambda program: None)
        forged = sound.replace(nodes=(sound.nodes[0], node))
        forged.save(tmp_path / "m.osc")
    with pytest.raises(OsculantError, match="malformed"):
        load(tmp_path / "m.osc")

    # Nor does folding rely on that check.
    monkeypatch.setattr(linking, "Table", lambda *arguments: pytest.fail("It was compiled."))
    with contextlib.suppress(ValueError, IndexError, ZeroDivisionError, OsculantError):
        derivatives(forged, np.zeros((1, 2)))
