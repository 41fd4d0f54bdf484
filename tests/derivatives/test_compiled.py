"""The compiled path against the general one."""

import functools
import gc
import multiprocessing
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from osculant.algebra.functions import FUNCTIONS, apply
from osculant.algebra.operand import concatenate
from osculant.differentiation import derivatives, laplacian
from osculant.errors import InputError, OutsideDomainWarning
from osculant.program import Builder, Chebyshev, Dense, Gather
from osculant.program.derivatives import general
from osculant.program.derivatives.compiled import code, layers, linking, packing, runner, threads
from osculant.program.derivatives.layout import Layout, allocate


def assert_paths_agree(program, rows, machine=None, goal="hessian"):
    layout, machine = Layout(program), machine or code.Machine.host(rows.dtype)
    rows = layout.join({"x": rows})
    results = allocate(rows, layout.shapes[goal])
    assert runner.Runner(program, layout, goal, machine)(rows, results) == (True, True)
    for found, expected in zip(
        results, general.differentiate(program, layout, rows.astype(float), goal), strict=True
    ):
        slack = 100 * np.finfo(rows.dtype).eps * max(1, abs(expected).max())
        np.testing.assert_allclose(found, expected, rtol=0, atol=slack)


def assert_packs_agree(program, rows, machine=None):
    """Packs of rows must give the very bits that single rows do."""
    layout, machine = Layout(program), machine or code.Machine.host(rows.dtype)
    assert_paths_agree(program, rows, machine, "value")
    rows = layout.join({"x": rows})
    plain, packed = (allocate(rows, layout.shapes["value"]) for _ in range(2))
    runner.Runner(program, layout, "value", machine)(rows, plain)
    assert runner.Runner(program, layout, "value", machine, True)(rows, packed) == (True, True)
    np.testing.assert_array_equal(packed, plain)


def single(name):
    builder = Builder()
    return builder.finish(apply(name, builder.input("x", ())))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_function_is_right_to_a_few_roundings(name, dtype, only_compiled):
    sizes = np.r_[np.geomspace(1e-9, 80, 700), np.linspace(0.01, 7, 700)]
    if name in ("sin", "cos", "log", "atan", "tanh", "erf", "sigmoid", "softplus"):
        sizes = np.r_[sizes, np.geomspace(80, 8000, 200)]
    positive = name in ("log", "sqrt", "rsqrt")
    x = (sizes if positive else np.r_[sizes, -sizes, FUNCTIONS[name].kinks]).astype(dtype)
    program, eps = single(name), np.finfo(dtype).eps
    expected = general.differentiate(program, Layout(program), x[:, None].astype(float), "hessian")
    jet = derivatives(program, x)
    # A formula such as 1 − tanh² cancels, so only the primitives' values are relatively accurate.
    floor = 0 if FUNCTIONS[name].primitive else 8 * eps
    floor = {"sin": eps / 8, "cos": eps / 8}.get(name, floor) + np.finfo(dtype).tiny
    np.testing.assert_allclose(jet.value, expected[0], rtol=8 * eps, atol=floor)
    np.testing.assert_allclose(jet.gradient, expected[1], rtol=30 * eps, atol=100 * eps)
    # In gelu_tanh, either path's rounding of 1 − tanh² is multiplied by x·u′², which reaches 300.
    slack = 1000 if name == "gelu_tanh" else 200
    np.testing.assert_allclose(jet.hessian, expected[2], rtol=30 * eps, atol=slack * eps)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_extreme_arguments_give_what_the_model_gives(name, dtype):
    limits = np.finfo(dtype)
    sizes = np.array([0, limits.smallest_subnormal, limits.tiny, 88.5, 709.5, 1e9, limits.max])
    x, program = np.r_[sizes, -sizes].astype(dtype), single(name)
    # A subnormal exponential is flushed to zero, and SiLU multiplies that by x, at most 710.
    close = {"rtol": 100 * limits.eps, "atol": 710 * limits.tiny}
    np.testing.assert_allclose(derivatives(program, x).value, program(x), **close)


def test_an_output_that_overflows_spares_the_others():
    builder = Builder()
    x = builder.input("x", (2,))
    model = builder.finish(apply("exp", x))
    jet = derivatives(model, np.array([[1.0, 0.0], [1e4, 0.0]]))
    assert jet.value.tolist() == [[pytest.approx(np.e), 1], [np.inf, 1]]


@pytest.mark.parametrize(
    ("inputs", "widths"),
    [(1, (5,)), (2, (16, 16)), (3, (1, 33)), (4, (70,)), (5, (113, 9)), (11, (64, 48, 17))],
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_sizes_that_do_not_fill_a_tile(network, sample, inputs, widths, dtype):
    program = network(inputs, widths, outputs=3)
    for count in (1, 5, 23, 50):
        assert_paths_agree(program, sample(program, count).astype(dtype))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("processor", "features", "size"),
    [("x86-64", "+sse2", 16), ("haswell", "+sse2,+avx,+avx2,+fma", 32)],
)
def test_older_processors(table_model, network, sample, processor, features, size, dtype):
    machine = code.Machine(np.dtype(dtype), processor, frozenset(features.split(",")))
    if not machine.features <= code.Machine.host(machine.dtype).features:
        pytest.skip(f"This processor cannot run code for {processor}")
    assert (machine.lanes * machine.dtype.itemsize, machine.registers) == (size, 16)
    for program in (table_model, network(3, (9, 5), 2, "gelu"), network(7, (21,), 1, "mish")):
        for goal in ("hessian", "laplacian"):
            assert_paths_agree(program, sample(program, 31).astype(dtype), machine, goal)
    for program in (table_model, network(3, (9, 5), 11)):
        assert_packs_agree(program, sample(program, 31).astype(dtype), machine)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_operation_runs_on_packs(program, sample, dtype):
    for count in (16, 83):
        assert_packs_agree(program, sample(program, count).astype(dtype))


@pytest.mark.parametrize("row", [0, 299, 300])
def test_a_bad_row_is_noticed_in_any_pack(table_model, sample, row):
    rows = sample(table_model, 301)
    rows[row, 1] = 2.5
    with pytest.warns(OutsideDomainWarning):
        assert np.flatnonzero(derivatives(table_model, rows, order=0).outside) == [row]
    rows[row, 1] = np.nan
    with pytest.raises(InputError, match=f"[Rr]ow {row}"):
        derivatives(table_model, rows, order=0)


def test_a_model_too_large_for_packs_still_compiles(network, sample, only_compiled, monkeypatch):
    monkeypatch.setattr(packing, "_MOST_UNITS", 5)
    program = network()
    rows = sample(program, 300)
    np.testing.assert_allclose(derivatives(program, rows, order=0).value, program(rows), atol=1e-13)


def test_a_long_table_is_predicted_in_machine_code(table_model, sample, monkeypatch):
    rows = sample(table_model, 300)
    expected = table_model(rows)
    monkeypatch.setattr("osculant.program.program.WORTH_COMPILING", 0)
    monkeypatch.setattr(type(table_model), "evaluate", lambda *_: pytest.fail("It ran in NumPy."))
    np.testing.assert_allclose(table_model(rows), expected, 1e-13, strict=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_large_shift_cancels_as_exactly_as_in_the_model(dtype):
    random, builder = np.random.default_rng(0), Builder()
    x = builder.input("x", (3,))
    centred = (x - np.array([2.0**20, 0, -2020])) * 0.3
    mixed = builder.add(Dense(np.ones((1, 3)), np.array([2020 - 2.0**20])), x)
    hidden = builder.add(Dense(random.normal(size=(5, 3))), centred) + mixed * 0.1
    rows = random.integers(-8, 8, (9, 3)) / 4 + [2**20, 0, -2020]
    assert_paths_agree(builder.finish(apply("tanh", hidden)), rows.astype(dtype))


@given(st.lists(st.integers(0, 8), max_size=10), st.integers(1, 6), st.integers(0, 2**32))
def test_random_graphs(steps, inputs, seed):
    random, builder = np.random.default_rng(seed), Builder()
    made = [builder.input("x", (inputs,))]

    def rearranged(size):
        source = made[random.integers(len(made))]
        return builder.add(Gather(random.integers(-1, source.shape[0], size)), source)

    for step in steps:
        x, size = made[-1 - random.integers(min(2, len(made)))], int(random.integers(1, 20))
        (width,) = x.shape
        if step < 2:
            weight = random.normal(size=(size, width)) * (random.random((size, width)) < 0.5)
            made.append(builder.add(Dense(weight / width, random.normal(size=size)), x))
        elif step == 2:
            made.append(apply(random.choice(["tanh", "sin", "relu"]), x + 0.1))
        elif step == 3:
            table = random.normal(size=(random.integers(1, 6), width)) / 4
            made.append(builder.add(Chebyshev(table), apply("tanh", x)))
        elif step == 4:
            made.append(x * rearranged(random.choice([1, width])))
        elif step == 8:
            made.append((x * 512 + 128) * 2.0**-9)  # The shift makes a linear layer.
        elif step == 5:
            made.append(x * random.normal(size=width) + rearranged(width))
        else:
            made.append(concatenate([x, rearranged(size)], 0) if step == 6 else rearranged(size))
    program = builder.finish(concatenate(made[-3:], 0))
    for goal in ("hessian", "laplacian"):
        assert_paths_agree(program, random.uniform(-1, 1, (7, inputs)), goal=goal)
    assert_packs_agree(program, random.uniform(-1, 1, (19, inputs)))


@pytest.fixture
def eager_threads(monkeypatch):
    monkeypatch.setattr(runner, "THREAD_WORK", 1)
    monkeypatch.setattr(runner, "SLICE_WORK", 2**19)
    monkeypatch.setattr(threads, "available", lambda: 3)


def test_a_rows_bits_depend_on_neither_its_batch_nor_the_threads(network, sample, eager_threads):
    program = network(5, (40, 40))
    rows = sample(program, 5000)
    whole = derivatives(program, rows).hessian
    for row in (0, 23, 24, 2500, 4999):
        assert np.array_equal(derivatives(program, rows[[row]]).hessian[0], whole[row])
    with ThreadPoolExecutor(4) as callers:
        starts = range(0, 5000, 250)
        parts = callers.map(lambda at: derivatives(program, rows[at : at + 250]).hessian, starts)
    assert np.array_equal(np.concatenate(list(parts)), whole)


def test_threads_may_compile_at_once(network, sample, monkeypatch):
    monkeypatch.setattr(linking, "_routine", functools.cache(linking._routine.__wrapped__))
    programs = [network(activation=name) for name in ("tanh", "silu", "tanh")]
    with ThreadPoolExecutor(3) as callers:
        list(callers.map(assert_paths_agree, programs, [sample(programs[0], 9)] * 3))


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="No fork")
def test_a_forked_child_carries_on(network, sample, eager_threads):
    program = network()
    rows = sample(program, 2000)
    expected = laplacian(program, rows)

    def check():
        assert np.array_equal(laplacian(program, rows), expected)

    child = multiprocessing.get_context("fork").Process(target=check, daemon=True)
    child.start()
    child.join(120)
    assert child.exitcode == 0


def test_a_thread_that_outlives_the_main_one_carries_on(network, tmp_path):
    network().save(tmp_path / "m.osc")
    script = """if True:
        import threading, numpy, osculant
        from osculant.program.derivatives.compiled import runner, threads
        threads.available, runner.THREAD_WORK = lambda: 2, 1
        def late():
            threading.main_thread().join()
            print(len(osculant.derivatives(osculant.load("m.osc"), numpy.ones((99, 3)), 0).value))
        threading.Thread(target=late).start()
    """
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert printed == "99\n"


def test_the_thread_limit_is_honoured(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert threads.available() == 1


def test_a_program_too_large_to_fold_takes_the_general_path(network, sample, monkeypatch):
    monkeypatch.setattr(layers, "MAX_MATRIX", 100)
    program = network()
    rows = sample(program, 3)
    found, expected = (derivatives(program, rows, compiled=each) for each in (True, False))
    assert np.array_equal(found.hessian, expected.hessian)


def test_nothing_keeps_a_program_alive(network):
    program = network()
    derivatives(program, np.zeros((1, 3)))
    reference = weakref.ref(program)
    del program
    gc.collect()
    assert reference() is None
