"""Learned derivatives: of a sinusoid, and in many inputs against `jax.jit` on a perceptron."""

import argparse
import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import torch

import osculant
from benchmarks.common import median_seconds
from benchmarks.derivatives import autodiff_forms, check, waiting
from benchmarks.smooth_functions import BOXES, derivative_error, hessians, sample
from osculant.nn import TaylorNet
from osculant.optim import SOAP
from osculant.program import Affine, Apply, Dense, Gather, interpret


def rms(gaps):
    return float(np.sqrt(np.mean(np.square(gaps))))


def sinusoid(steps=3000):
    """200 values of sin on one period. Errors are taken on all of it, and on its inner 80 %."""
    x, grid = np.linspace(-math.pi, math.pi, 200), np.linspace(-math.pi, math.pi, 1001)
    generator = torch.Generator().manual_seed(0)
    net = TaylorNet(1, order=4, width=16, generator=generator).double()
    optimiser, points = SOAP(net.parameters(), 0.01), torch.tensor(x)[:, None].repeat(2, 1)
    for step in range(steps):
        optimiser.param_groups[0]["lr"] = 0.01 * (1 - step / steps) ** 2
        optimiser.zero_grad()
        net.loss(points, points.sin(), generator=generator).backward()
        optimiser.step()
    fitted = osculant.fit(x, np.sin(x), kind="taylor", quiet=True)
    for name, model in (("TaylorNet.loss", net.to_program()), ("fit", fitted)):
        jet = osculant.derivatives(model, grid, method="learned")
        gaps = np.array([jet.gradient.ravel() - np.cos(grid), jet.hessian.ravel() + np.sin(grid)])
        for part, kept in (("all", gaps), ("inner", gaps[:, 100:-100])):
            print(f"sin, {name}, {part}: first {rms(kept[0]):.1e}, second {rms(kept[1]):.1e}")


def in_jax(model, rows):
    """Calls that give the value, gradient and Hessian of the model's perceptron in JAX.

    It starts from the standardised inputs and ends before the step back to the user's units, so it
    is spared the logarithms and scaling that Osculant's times include.
    """
    kinds = [type(node.operation) for node in model.nodes]
    first, last = kinds.index(Affine), len(kinds) - 1 - kinds[::-1].index(Dense)
    ends = model.replace(outputs={"z": first, "y": last}, targets=()).evaluate({"x": rows})
    nodes = model.cast(rows).nodes

    def step(position, node, operands):
        operation, (x, *_) = node.operation, operands
        if isinstance(operation, Dense):
            return operation.weight @ x + operation.bias
        if isinstance(operation, Apply):
            return {"silu": jax.nn.silu, "sin": jnp.sin}[operation.function](x)
        if isinstance(operation, Gather):  # A copy of the inputs for each sine feature.
            return jnp.tile(x, len(operation.index) // len(x))
        return jnp.concatenate(operands) if len(operands) > 1 else operation.run(x)

    forms = autodiff_forms(lambda z: interpret(nodes, {first: z}, [last], step)[0][0])
    for form in forms:
        check(form(ends["z"])[0], ends["y"])
    return [waiting(form, ends["z"]) for form in forms]


def many_inputs(function):
    """The perceptron is the Taylor network's own g₀, so their value errors are equal."""
    model = osculant.fit(*sample(function, 400, seed=0)[:2], kind="taylor", quiet=True)
    model = model.replace(domains={})
    queries, _, gradients = sample(function, 10_000, seed=1)
    truth = {"gradient": gradients, "hessian": hessians(function, queries)}
    rows = queries.astype(np.float32)
    calls = [partial(osculant.derivatives, model, rows, method=m) for m in ("learned", "exact")]
    learned, exact, *peers = (
        1e3 * min(median_seconds(call, 21) for _ in range(3))
        for call in (*calls, *in_jax(model, rows))
    )
    errors = (
        ", ".join(
            f"{derivative_error(function, getattr(call(), k), truth[k]):.1e}" for call in calls
        )
        for k in truth
    )
    times = f"{min(peers):.3g} | {exact:.2g} | {learned:.2g} ({min(peers) / learned:.1f}×)"
    print(f"| {function.__name__} ({rows.shape[1]}) | {times} | {' | '.join(errors)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["sinusoid", "many"])
    only = parser.parse_args().only
    if only != "many":
        sinusoid()
    if only != "sinusoid":
        print("| Function | JAX ms | Exact | Learned | Gradient errors | Hessian errors |")
        for each in (function for function, (low, _) in BOXES.items() if len(low) >= 8):
            many_inputs(each)
