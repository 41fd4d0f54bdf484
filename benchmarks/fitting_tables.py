"""`fit` on four UCI tables against LightGBM, an MLP and a GP. Needs `pip install lightgbm`."""

import time
import warnings

import numpy as np
from sklearn.compose import TransformedTargetRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import osculant
from benchmarks.common import DATA, held_out
from benchmarks.fitting_records import parser_for, recorded

TABLES = ("yacht", "energy", "concrete", "kin8nm")


def boosting(x):
    from lightgbm import LGBMRegressor

    leaves = 63 if len(x) >= 5000 else 15
    options = {"learning_rate": 0.05, "min_child_samples": 5, "n_jobs": 1, "verbose": -1}
    return LGBMRegressor(n_estimators=2000, num_leaves=leaves, **options)


def perceptron(x):
    network = MLPRegressor(hidden_layer_sizes=(128,) * 3, random_state=0)
    return TransformedTargetRegressor(network, transformer=StandardScaler())


def kriging(x):
    kernel = kernels.ConstantKernel() * kernels.Matern(np.ones(x.shape[1]), nu=2.5)
    return GaussianProcessRegressor(kernel + kernels.WhiteKernel(0.01), normalize_y=True)


PEERS = {"LightGBM": boosting, "MLP": perceptron, "GP": kriging}


def covered(model, x, y):
    """The percentage of rows that are inside the prediction interval."""
    return 100 * float(
        np.mean((model.companions["lower"](x) <= y) & (y <= model.companions["upper"](x)))
    )


def measure(method, table, split):
    """Test RMSE, CPU seconds and the intervals' coverage."""
    x, y, test = table[:, :-1], table[:, -1], held_out(len(table), split)
    start, coverage = time.process_time(), np.nan
    if method in PEERS:
        model = make_pipeline(StandardScaler(), PEERS[method](x)).fit(x[~test], y[~test])
        predicted = model.predict(x[test])
    else:
        model = osculant.fit(x[~test], y[~test], quiet=True)
        predicted, coverage = model(x[test]), covered(model, x[test], y[test])
    return np.sqrt(np.mean((predicted - y[test]) ** 2)), time.process_time() - start, coverage


def main():
    parser = parser_for(__doc__, ["Osculant", *PEERS])
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES)
    parser.add_argument("--splits", type=int, default=5)
    options = parser.parse_args()
    for category in (ConvergenceWarning, osculant.OutsideDomainWarning):
        warnings.simplefilter("ignore", category)
    for name in options.tables:
        table = np.loadtxt(DATA / "uci" / f"{name}.csv", delimiter=",", skiprows=1)
        for method in options.only:
            if method == "GP" and len(table) > 5000:
                continue  # Its time grows with the cube of the rows.
            runs = [
                recorded(options.cache, f"{method}, {name}, {split}", measure, method, table, split)
                for split in range(options.splits)
            ]
            error, seconds, coverage = np.mean(runs, axis=0)
            each = " ".join(f"{run[0]:.3g}" for run in runs)
            interval = "" if method in PEERS else f", {coverage:.1f} % covered"
            print(
                f"{name}, {method}: {error:.4g} ({each}), {seconds:.1f} CPU s{interval}", flush=True
            )


if __name__ == "__main__":
    main()
