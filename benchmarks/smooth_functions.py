"""Standard test functions of computer experiments, with exact gradients from autograd."""

from math import pi

import numpy as np
import torch
from scipy.stats import qmc


def forrester(x):
    return (6 * x[0] - 2) ** 2 * torch.sin(12 * x[0] - 4)


def branin(x):
    bowl = x[1] - 5.1 / (4 * pi**2) * x[0] ** 2 + 5 / pi * x[0] - 6
    return bowl**2 + 10 * (1 - 1 / (8 * pi)) * torch.cos(x[0]) + 10


def ishigami(x):
    return torch.sin(x[0]) * (1 + 0.1 * x[2] ** 4) + 7 * torch.sin(x[1]) ** 2


def hartmann(x):
    rates = x.new_tensor([[3, 10, 30], [0.1, 10, 35], [3, 10, 30], [0.1, 10, 35]])
    peaks = [[3689, 1170, 2673], [4699, 4387, 7470], [1091, 8732, 5547], [381, 5743, 8828]]
    distances = (rates * (x.T[:, None] - 1e-4 * x.new_tensor(peaks)) ** 2).sum(2)
    return -torch.exp(-distances) @ x.new_tensor([1, 1.2, 3, 3.2])


def friedman(x):
    return 10 * torch.sin(pi * x[0] * x[1]) + 20 * (x[2] - 0.5) ** 2 + 10 * x[3] + 5 * x[4]


def piston(x):
    mass, area, start, spring, pressure, ambient, gas = x
    force = pressure * area + 19.62 * mass - spring * start / area
    energy = pressure * start * ambient / gas
    volume = area / (2 * spring) * (torch.sqrt(force**2 + 4 * spring * energy) - force)
    return 2 * pi * torch.sqrt(mass / (spring + area**2 * energy / volume**2))


def borehole(x):
    well, reach, upper, head, lower, foot, length, conductivity = x
    ratio = torch.log(reach / well)
    resistance = 1 + 2 * length * upper / (ratio * well**2 * conductivity) + upper / lower
    return 2 * pi * upper * (head - foot) / (ratio * resistance)


def wing_weight(x):
    area, fuel, aspect, sweep, pressure, taper, thickness, load, gross, paint = x
    cosine = torch.cos(sweep * pi / 180)
    shape = (aspect / cosine**2) ** 0.6 * taper**0.04 * (100 * thickness / cosine) ** -0.3
    loading = fuel**0.0035 * pressure**0.006 * (load * gross) ** 0.49
    return 0.036 * area**0.758 * shape * loading + area * paint


def welch(x):
    slopes = [0, 0.05, 0.08, 0, 1, -0.03, 0.03, 0, -0.09, -0.01]
    slopes += [-0.07, 0, 0, -0.04, 0.06, 0, -0.01, -0.03, -5, 0]
    bends = 5 * (x[3] - x[19]) ** 2 + 40 * x[18] ** 3 + 0.25 * x[12] ** 2
    return 5 * x[11] / (1 + x[0]) + bends + x.new_tensor(slopes) @ x


def dette_pepelyshev(x):
    curved = 4 * (x[0] - 2 + 8 * x[1] - 8 * x[1] ** 2) ** 2 + (3 - 4 * x[1]) ** 2
    logs = x.new_tensor(range(4, 9)) @ torch.log1p(x[2:].cumsum(0)[1:])
    return curved + 16 * torch.sqrt(x[2] + 1) * (2 * x[2] - 1) ** 2 + logs


def robot_arm(x):
    angles, lengths = x[:4].cumsum(0), x[4:]
    return torch.hypot((lengths * angles.cos()).sum(0), (lengths * angles.sin()).sum(0))


def gaussian_peak(x):
    """Genz's family, with rates that fall from 1.5 to 0.4."""
    rates, peak = (x.new_tensor(np.linspace(*ends, len(x))) for ends in ((1.5, 0.4), (0.3, 0.7)))
    return torch.exp(-(rates**2 @ (x - peak[:, None]) ** 2))


BOXES = {
    forrester: ([0], [1]),
    branin: ([-5, 0], [10, 15]),
    ishigami: ([-pi] * 3, [pi] * 3),
    hartmann: ([0] * 3, [1] * 3),
    friedman: ([0] * 5, [1] * 5),
    piston: ([30, 0.005, 0.002, 1000, 9e4, 290, 340], [60, 0.02, 0.01, 5000, 11e4, 296, 360]),
    borehole: (
        [0.05, 100, 63070, 990, 63.1, 700, 1120, 9855],
        [0.15, 50000, 115600, 1110, 116, 820, 1680, 12045],
    ),
    wing_weight: (
        [150, 220, 6, -10, 16, 0.5, 0.08, 2.5, 1700, 0.025],
        [200, 300, 10, 10, 45, 1, 0.18, 6, 2500, 0.08],
    ),
    welch: ([-0.5] * 20, [0.5] * 20),
    dette_pepelyshev: ([0] * 8, [1] * 8),
    robot_arm: ([0] * 8, [2 * pi] * 4 + [1] * 4),
    gaussian_peak: ([0] * 12, [1] * 12),
}


def sample(function, rows, seed):
    """A Latin hypercube in the function's box, with the values and gradients there."""
    low, high = BOXES[function]
    points = qmc.scale(qmc.LatinHypercube(len(low), seed=seed).random(rows), low, high)
    x = torch.tensor(points, requires_grad=True)
    values = function(x.T)
    return points, values.detach().numpy(), torch.autograd.grad(values.sum(), x)[0].numpy()


def derivative_error(function, estimated, exact):
    """RMS error over the exact derivatives' spread, with the box scaled to a unit cube."""
    sides = np.ptp(BOXES[function], axis=0)
    scale = sides if exact.ndim == 2 else np.outer(sides, sides)
    return float(
        np.sqrt(np.mean(((estimated - exact) * scale) ** 2) / (exact * scale).var(0).mean())
    )


def hessians(function, points):
    """Exact second derivatives, (rows, inputs, inputs)."""
    x = torch.tensor(points, requires_grad=True)
    (slopes,) = torch.autograd.grad(function(x.T).sum(), x, create_graph=True)
    rows = [torch.autograd.grad(each, x, retain_graph=True)[0] for each in slopes.sum(0)]
    return torch.stack(rows, 1).numpy()
