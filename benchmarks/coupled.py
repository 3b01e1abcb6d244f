"""MCA of two daily fields beside xeofs, and the bootstrap beside a fit."""

import numpy as np
from scipy.sparse.linalg import LinearOperator, svds

from benchmarks.datasets.fields import Daily, K, anomalies_by_hand
from benchmarks.datasets.matrices import worst_error
from benchmarks.harness.contenders import Work, daskpca_field
from benchmarks.harness.measure import interleaved, measure, print_ratios


def _daskpca(x: Daily, y: Daily) -> Work:
    from daskpca import MCA

    model = MCA(K, anomalies="month", weights="coslat")
    return lambda: model.fit(x.open(), y.open()).singular_values_


def _xeofs(x: Daily, y: Daily) -> Work:
    from xeofs.cross import MCA

    def work() -> np.ndarray:
        months = (own.open().load().groupby("time.month") for own in (x, y))
        anomalies = [(own - own.mean()).drop_vars("month") for own in months]
        model = MCA(n_modes=K, use_coslat=True, random_state=0).fit(*anomalies, "time")
        return model.data["singular_values"].to_numpy()

    return work


def _truth(x: Daily, y: Daily) -> Work:
    def work() -> np.ndarray:
        a, b = (anomalies_by_hand(own.open().load().astype(np.float64)) for own in (x, y))
        shape = a.shape[1], b.shape[1]
        cross = LinearOperator(shape, lambda v: a.T @ (b @ v), lambda u: b.T @ (a @ u))
        return np.sort(svds(cross, K, return_singular_vectors=False))[::-1] / (len(a) - 1)

    return work


def _bootstrap(field: Daily) -> Work:
    from daskpca import PCA

    model = PCA(K, anomalies="month", weights="coslat").fit(field.open())
    return lambda: model.bootstrap(field.open(), 200)


def run(quick: bool) -> None:
    x, y = (Daily("steps of 100", 366 if quick else 4383, seed) for seed in (0, 1))
    for field in (x, y):
        field.store()
    found = interleaved({"daskpca": (_daskpca, x, y), "xeofs": (_xeofs, x, y)}, 1 if quick else 3)
    print_ratios(f"MCA of two, each a {x}", found)
    true = measure(_truth, x, y).outcome
    errors = (f"{name} {worst_error(one.outcome, true):.0e}" for name, one in found.items())
    print(f"Worst error of a singular value: {', '.join(errors)}.\n")
    jobs = {"a fit": (daskpca_field, x, True), "200 bootstrap members": (_bootstrap, x)}
    print_ratios(str(x), interleaved(jobs, 1 if quick else 3))
