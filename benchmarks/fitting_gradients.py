"""Gradients of `fit` against SMT's kriging, GENN and GEKPLS. Needs `pip install smt jenn`."""

import time
import warnings

import numpy as np
from scipy.stats import gmean

import osculant
from benchmarks.fitting_records import parser_for, recorded
from benchmarks.smooth_functions import BOXES, derivative_error, sample


def ours(x, y, gradients, queries, labelled):
    model = osculant.fit(x, y, gradients if labelled else None, quiet=True)
    return lambda: osculant.derivatives(model, queries, order=1).gradient


def smt(x, y, gradients, queries, name):
    """Inputs are scaled to the unit cube, which all three peers prefer."""
    from smt import surrogate_models

    low, sides, count = x.min(0), np.ptp(x, axis=0), x.shape[1]
    options = {
        "KRG": {"n_start": 2, "theta0": [1e-2] * count},
        "GENN": {"hidden_layer_sizes": [12, 12], "num_iterations": 1000, "is_normalize": True},
        "GEKPLS": {
            "n_start": 2,
            "n_comp": min(count, 3),
            "theta0": [1e-2] * min(count, 3),
            "xlimits": np.array([[0.0, 1.0]] * count),
            "extra_points": 1,
        },
    }[name]
    model, unit = getattr(surrogate_models, name)(print_global=False, **options), (x - low) / sides
    model.set_training_values(unit, y)
    for axis in range(count if name != "KRG" else 0):
        model.set_training_derivatives(unit, gradients[:, axis] * sides[axis], axis)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # GEKPLS warns at every point.
        model.train()
    parts = (model.predict_derivatives((queries - low) / sides, axis) for axis in range(count))
    return lambda: np.column_stack(list(parts)) / sides


METHODS = {
    "Osculant": (ours, False),
    "kriging": (smt, "KRG"),
    "Osculant, labels": (ours, True),
    "GENN, labels": (smt, "GENN"),
    "GEKPLS, labels": (smt, "GEKPLS"),
}


def measure(function, method):
    """Gradient error on 1,000 new points after training on 400, and CPU seconds of training."""
    train, option = METHODS[method]
    queries, _, exact = sample(function, 1000, seed=1)
    start = time.process_time()
    predict = train(*sample(function, 400, seed=0), queries, option)
    seconds = time.process_time() - start
    return derivative_error(function, predict(), exact), seconds


def main():
    options = parser_for(__doc__, list(METHODS)).parse_args()
    warnings.simplefilter("ignore", osculant.OutsideDomainWarning)
    for method in options.only:
        results = []
        for function, (low, _) in BOXES.items():
            if method.startswith("GEKPLS") and len(low) < 2:
                continue  # It needs two components.
            key = f"{method}, {function.__name__}"
            results.append(recorded(options.cache, key, measure, function, method))
            print(f"{key} ({len(low)}): {results[-1][0]:.1e} in {results[-1][1]:.1f} s", flush=True)
        errors, seconds = np.transpose(results)
        print(f"{method}: geometric mean {gmean(errors):.2e}, {seconds.sum():.0f} CPU s in all\n")


if __name__ == "__main__":
    main()
