"""Prediction intervals by split conformal calibration (Papadopoulos et al., 2002).

In standardised units an interval is mean ± q·√(e + v), where e is a share of the trial's mean
squared error and v the members' variance at that row. The held-out rows choose q alone, so new rows
that are drawn as they were fall inside with probability `LEVEL`, on average over held-out sets.
That is exact for one fold and the networks that were scored. It is approximate for several folds
pooled, and for the finished model, which has also trained on them.
"""

import numpy as np

from osculant.algebra import functions
from osculant.fitting.assembly import all_of, shaped
from osculant.fitting.dataset import Dataset
from osculant.fitting.ensemble import Ensemble
from osculant.program import Builder, Dense, Program, Trace

LEVEL = 0.9
FEWEST_ROWS = 9  # The largest of n scores exceeds a new one with probability n/(n + 1).
_FLOOR_SHARE = 0.25  # Members share their rows, so their variance understates the error.


def scores(ensemble: Ensemble, held_out: Dataset) -> np.ndarray:
    """Return the least q that covers each row and target."""
    mean, width = _mean_and_width(ensemble, held_out)
    found = mean.builder.finish({"mean": mean, "width": width}).evaluate({"x": held_out.x})
    gaps = ensemble.encoding.targets.standardise(held_out.y) - found["mean"]
    return np.abs(gaps) / found["width"]


def calibrate(scores: np.ndarray) -> np.ndarray | None:
    """Return q for each target, if there are rows enough."""
    if len(scores) < FEWEST_ROWS:
        return None
    # The k-th smallest of n scores covers k/(n + 1); "weibull" interpolates between those.
    return np.quantile(scores, LEVEL, axis=0, method="weibull")


def ends(ensemble: Ensemble, factors: np.ndarray, data: Dataset) -> dict[str, Program]:
    """Return the programs of the interval's "lower" and "upper" ends."""
    mean, width = _mean_and_width(ensemble, data)
    found = {"lower": mean - width * factors, "upper": mean + width * factors}
    fields = {"columns": data.columns, "targets": data.targets}
    return {
        name: mean.builder.finish(shaped(ensemble.encoding.restore(end), data), **fields)
        for name, end in found.items()
    }


def _mean_and_width(ensemble: Ensemble, data: Dataset) -> tuple[Trace, Trace]:
    builder, count, targets = Builder(), len(ensemble.networks), len(data.targets)
    features = ensemble.encoding.features(builder.input("x", (len(data.columns),)))
    builder.stage = "core"
    members = all_of(ensemble.networks)(features)
    builder.stage = "after"
    average = np.tile(np.eye(targets), count) / count
    mean = builder.add(Dense(average), members)
    gaps = builder.add(Dense(np.eye(count * targets) - count * average.T @ average), members)
    floor = np.full(targets, max(_FLOOR_SHARE * ensemble.error, 1e-30))
    return mean, functions.sqrt(builder.add(Dense(average, floor), gaps * gaps))
