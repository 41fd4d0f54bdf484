"""Critical heat flux on random rows and on whole sources, and from evolved features."""

import argparse
import time
import warnings
from dataclasses import replace

import numpy as np

import osculant
from benchmarks.common import DATA, HEAT_FLUX_INPUTS, heat_flux, held_out, rmspe
from benchmarks.fitting_tables import boosting, covered
from osculant.fitting.budget import Budget
from osculant.fitting.dataset import Dataset
from osculant.fitting.encoding import candidate_encodings
from osculant.fitting.kinds import evolved
from osculant.fitting.observations import Observations
from osculant.fitting.training import train
from osculant.program import Column


def compare(x, y, x_test, y_test, **options):
    start = time.perf_counter()
    peer = boosting(x).fit(x, np.log(y))
    error = rmspe(np.exp(peer.predict(x_test)), y_test)
    print(f"LightGBM on the log: {error:.2f} % in {time.perf_counter() - start:.1f} s")
    table, start = dict(zip(HEAT_FLUX_INPUTS, x.T, strict=True), CHF=y), time.perf_counter()
    model = osculant.fit(table, target="CHF", seconds=180, **options)
    seconds, predicted = time.perf_counter() - start, model(x_test)
    print(
        f"{model}\nOsculant: {rmspe(predicted, y_test):.2f} % in {seconds:.1f} s, "
        f"mean ratio {np.mean(predicted / y_test):.3f}, "
        f"{covered(model, x_test, y_test):.1f} % covered"
    )
    slopes = osculant.derivatives(model, x_test, order=1).gradient * x_test / predicted[:, None]
    print("Deciles 1, 5 and 9 of d log CHF/d log D:", np.quantile(slopes[:, 0], [0.1, 0.5, 0.9]))


def rows():
    for seed in range(3):
        compare(*heat_flux(), seed=seed)


def sources():
    """A fifth of the 60 sources are the test set, and `groups` names the others."""
    table = np.loadtxt(DATA / "chf" / "chf_public.csv", delimiter=",", skiprows=2)
    x, y, source = table[:, 2:7], table[:, 9], table[:, 1].astype(int)
    test = held_out(source.max() + 1)[source]
    print(f"{test.sum():,} test rows")
    compare(x[~test], y[~test], x[test], y[test], groups=source[~test])


def features():
    """One network each, from the same trainer. The deeper one gets the evolution's CPU time."""
    x, y, x_test, y_test = heat_flux()
    columns = tuple(map(Column, HEAT_FLUX_INPUTS))
    data = Dataset(x, y[:, None], columns, (Column("CHF"),), True, np.ones(len(y)))
    encoding = candidate_encodings(data)[0]
    test = Observations(replace(data, x=x_test), encoding)

    def run(name, recipe):
        start = time.process_time()
        network = train(recipe, encoding, data, None, [0], Budget.of(None)).network
        seconds = time.process_time() - start
        error = rmspe(encoding.targets.restore(test.predict(network))[:, 0], y_test)
        print(f"{name}: {error:.2f} % in {seconds:.1f} CPU s", flush=True)
        return seconds

    raw, bred = evolved.recipes(Observations(data, encoding))
    run("Raw inputs", raw)
    run("Evolved features, frozen", replace(bred, tuned=False))
    allowed, deeper = run("Evolved features, tuned", bred), replace(raw, widths=raw.widths * 3)
    steps = round(raw.schedule.steps * allowed / run("Three hidden layers", deeper))
    run("The same, at equal compute", replace(deeper, schedule=replace(raw.schedule, steps=steps)))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (rows, sources, features)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    warnings.simplefilter("ignore", osculant.OutsideDomainWarning)
    for name in parser.parse_args().only:
        parts[name]()
