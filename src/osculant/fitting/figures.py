"""What a model states about itself, from its `Program`'s predictions of held-out rows."""

import numpy as np

from osculant.differentiation import derivatives
from osculant.fitting.coefficients import NEGLIGIBLE, size, standard_errors
from osculant.fitting.dataset import Dataset
from osculant.fitting.ensemble import Ensemble
from osculant.fitting.scoring import Scored
from osculant.program import Figure, Program

_DOUBTFUL_GRADIENT = 0.1


def root_mean_square(values: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """For each position on the last axis, without overflow."""
    values = values.reshape(-1, values.shape[-1])
    peak = np.maximum(np.abs(values).max(axis=0), np.finfo(float).tiny)
    return peak * np.sqrt(np.average((values / peak) ** 2, axis=0, weights=weights))


def describe_rows(scored: Scored) -> str:
    """Say which rows a figure comes from."""
    text = f"{len(scored.rows):,} held-out rows"
    if scored.rows.groups is not None:
        text += f" in {len(np.unique(scored.rows.groups)):,} whole groups"
    text += f" from {scored.folds} folds" if scored.folds > 1 else ""
    return text + (", weighted" if np.ptp(scored.rows.weights) else "")


def validation_figures(scored: Scored, data: Dataset, joined: bool) -> list[Figure]:
    """Each target's RMSE, that over its spread in `data`, and its RMSPE if it is positive.

    `joined` says that the model has since been trained on these rows too.
    """
    held_out, gaps, figures = scored.rows, scored.predicted - scored.rows.y, []
    rows = describe_rows(scored) + ", before they joined the training" * joined
    errors = root_mean_square(gaps, held_out.weights)
    spreads = root_mean_square(data.y - np.average(data.y, 0, data.weights), data.weights)
    for at, target in enumerate(data.targets):
        name = f"validation RMSE of {target.name}"
        unit = f"{target.unit}; " if target.unit.strip("-") else ""
        share = f"{errors[at] / spreads[at]:.2%} of its spread; " if np.ptp(data.y[:, at]) else ""
        figures.append(Figure(name, float(errors[at]), "sampled", f"{unit}{share}{rows}"))
        if data.y[:, at].min() > 0:
            relative = root_mean_square(gaps[:, [at]] / held_out.y[:, [at]], held_out.weights)[0]
            name = f"validation RMSPE of {target.name}"
            figures.append(Figure(name, 100 * float(relative), "sampled", f"%; {rows}"))
    return figures


def gradient_figure(ensemble: Ensemble, rows: Dataset, data: Dataset) -> Figure | None:
    """The standard error of the worst target's gradient on `rows`, if it is large.

    A small one would prove nothing, as members can agree on a wrong slope.
    """
    if len(ensemble.members) < 2 or not len(ensemble.encoding.numbers):
        return None
    ((mean, error),) = standard_errors(ensemble, data, rows.x, 1)
    shares = size(error) / (size(mean) + NEGLIGIBLE)
    target = shares.argmax()
    if shares[target] < _DOUBTFUL_GRADIENT:
        return None
    column = ensemble.encoding.numbers[np.square(error[:, target]).sum(axis=0).argmax()]
    detail = (
        f"% of its RMS or more, most in the slope by {data.columns[column].name}; from the "
        f"scatter of {len(ensemble.members)} members"
    )
    name = f"error of the gradient of {data.targets[target].name}"
    return Figure(name, 100 * float(shares[target]), "sampled", detail)


def gap_figures(model: Program, learned: Program, held_out: Dataset, data: Dataset) -> list[Figure]:
    """How far the learned derivatives are from the model's exact ones, as a share of those.

    Each input's range in `data` is its unit, and the worst target is stated.
    """
    estimates, exact = learned.evaluate({"x": held_out.x}), derivatives(model, held_out.x)
    sides, figures = np.ptp(data.x, axis=0), []
    for name, units in (("gradient", sides), ("hessian", np.outer(sides, sides))):
        truth = getattr(exact, name)
        gap, whole = (
            root_mean_square(part.reshape(*held_out.y.shape, -1).swapaxes(1, 2), None)
            for part in ((estimates[name] - truth) * units, truth * units)
        )
        share = 100 * float(np.max(gap / np.maximum(whole, np.finfo(float).tiny)))
        detail = f"% of the exact one's RMS; {len(held_out):,} held-out rows"
        label = f"gap of the learned {name.replace('hessian', 'Hessian')}"
        figures.append(Figure(label, share, "sampled", detail))
    return figures
