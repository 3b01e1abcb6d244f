import re

import dask
import dask.array as da
import numpy as np
import pytest
from references import (
    SOLVERS,
    assert_right,
    counted,
    planted,
    reads_of_each,
    reference,
    with_spectrum,
)
from sklearn.exceptions import ConvergenceWarning

from daskpca import PCA, TooLargeError
from daskpca.fitting.planning import estimates
from daskpca.solvers.base import Cost
from daskpca.solvers.iteration import Iteration
from daskpca.solvers.tsqr import TSQR


def unreadable(shape, chunks):
    def fail(chunk):
        raise AssertionError("The data was read.")

    return da.empty(shape, chunks=chunks, dtype="f4").map_blocks(fail, meta=np.empty((0, 0), "f4"))


@pytest.fixture(autouse=True)
def a_laptop():
    with dask.config.set({"daskpca.memory": "8 GB", "num_workers": 2}):
        yield


@pytest.mark.parametrize(
    ("shape", "chunks", "k", "solver", "passes"),
    [
        ((2_000_000, 256), (50_000, 256), 20, "covariance", 1),
        ((2_000_000, 256), (50_000, 256), None, "tsqr", 1),
        ((200_000, 2_000), (5_000, 2_000), 0.9, "covariance", 1),
        ((200_000, 3_000), (5_000, 3_000), 20, "krylov", 6),
        ((54, 7_776), (10, 7_776), 3, "tsqr", 1),
        ((2_000, 250_000), (50, 250_000), 20, "krylov", 7),
        ((2_000, 250_000), (2_000, 5_000), 20, "krylov", 7),
        ((400, 250_000), (50, 250_000), 20, "gram", 2),
        ((2_000, 100_000), (50, 100_000), 200, "gram", 2),
        ((20_000, 20_000), (1_000, 20_000), 20, "krylov", 6),
    ],
)
def test_the_choice_reads_nothing(shape, chunks, k, solver, passes):
    chosen = PCA(k).plan(unreadable(shape, chunks))
    assert (chosen.solver, chosen.passes, chosen.all_passes) == (solver, 1, passes)
    assert 0 < chosen.peak_memory < chosen.available_memory == 8e9
    assert all(text in str(chosen) for text in (solver, chosen.reason, f"{shape[0]:,} samples"))


@pytest.mark.parametrize(
    ("shape", "chunks", "solver", "passes"),
    [
        ((9_000, 250_000), (50, 250_000), "krylov", 6),
        ((2_000, 250_000), (2_000, 5_000), "gram", 2),
        ((20_000, 6_000), (1_000, 6_000), "covariance", 1),
        ((100_000, 1_000_000), (100_000, 200), "krylov", 7),
    ],
)
def test_the_choice_where_every_pass_is_a_read(shape, chunks, solver, passes, nothing_kept):
    chosen = PCA(20).plan(unreadable(shape, chunks))
    assert (chosen.solver, chosen.passes, chosen.all_passes) == (solver, passes, passes)


@pytest.mark.parametrize(("p", "rows"), [(256, 50_000), (250_000, 50)])
def test_only_the_graph_grows_with_the_samples(p, rows, nothing_kept):
    few, many = (PCA(20).plan(unreadable((n * rows, p), (rows, p))) for n in (400, 4000))
    assert 0 < many.peak_memory - few.peak_memory <= 3_600 * 5e3


def test_what_is_unknown_is_said():
    data = unreadable((1000, 10), (100, 10))
    chosen = PCA(2).plan(data[data[:, 0] > 0])
    assert chosen.n_samples is None
    assert "unknown length" in str(chosen)


def test_a_job_too_large_is_refused_with_what_would_fit():
    data = unreadable((100_000, 1_000_000), (10, 1_000_000))
    with pytest.raises(TooLargeError, match=r"needs about .* there is 8 GB") as refusal:
        PCA(5_000).fit(data)
    most = int(re.search(r"Up to n_components=(\d+) would fit", str(refusal.value))[1])
    assert PCA(most).plan(data).peak_memory <= 8e9
    with pytest.raises(TooLargeError, match='with solver="auto"'):
        PCA(2, solver="covariance").fit(data)
    with pytest.raises(TooLargeError, match="chunks of at most"):
        PCA(2).fit(unreadable((10**9, 10), -1))


def test_fewer_threads_are_used_where_all_would_not_fit():
    with dask.config.set(num_workers=64):
        chosen = PCA(20, solver="covariance").plan(unreadable((10**6, 4_000), (2_000, 4_000)))
    assert 1 < chosen.threads < 64


@pytest.mark.parametrize(
    ("solver", "chunks"), [("covariance", (240, 5)), ("tsqr", (240, 5)), ("gram", (10, 40))]
)
def test_strips_that_do_not_fit_are_reread_and_the_plan_says_so(solver, chunks, set_thresholds):
    set_thresholds(most_strip_bytes=15_000, most_kept_bytes=0)
    X = planted(240, 40)
    data, reads = counted(X, chunks)
    model = PCA(3, solver=solver)
    assert "rereads the data 3 times" in str(model.plan(data))
    assert_right(model.fit(data), reference(X))
    assert reads_of_each(data, reads) == model.n_passes_ == model.plan(data).passes


def test_auto_turns_to_krylov_where_tsqr_does_not_fit(monkeypatch):
    monkeypatch.setattr(TSQR, "cost", lambda *_: Cost(1, 1, 0, 1e18, 0, 0))
    X = with_spectrum(200, 60, np.logspace(0, -9, 10))
    model = PCA(10).fit(X)
    assert model.solver_ == "krylov"
    assert_right(model, reference(X))


def test_a_fraction_is_refused_once_it_is_known_to_need_too_much():
    X = np.random.default_rng(0).standard_normal((600, 500))
    needed = PCA(0.9, solver="krylov").plan(X).peak_memory
    little_memory = dask.config.set({"daskpca.memory": needed + 10**5})
    with little_memory, pytest.raises(TooLargeError, match="smaller fraction"):
        PCA(0.9, solver="krylov").fit(X)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("missing", ["mask", "impute"])
@pytest.mark.parametrize("cap", [1, 2, 4, 5, 9])
def test_max_passes_is_a_cap_or_a_refusal(solver, missing, cap, set_thresholds):
    set_thresholds(most_strip_bytes=4_000, most_kept_bytes=0 if cap % 2 else np.inf)
    X = np.random.default_rng(0).normal(size=(60, 40))
    X[3, 4] = np.nan if missing == "impute" else 0
    data, reads = counted(X, (30, 20))
    try:
        model = PCA(3, solver=solver, missing=missing, max_passes=cap).fit(data)
    except ValueError as error:
        assert not reads
        least = int(re.match(rf"max_passes={cap} is too few: .* at least (\d+)", str(error))[1])
        cap, model = least, PCA(3, solver=solver, missing=missing, max_passes=least).fit(data)
    assert reads_of_each(data, reads) == model.n_passes_ <= cap


def test_krylov_with_one_pass_says_what_ran():
    X, model = planted(300, 200), PCA(3, solver="krylov", max_passes=1)
    with pytest.warns(ConvergenceWarning):
        assert model.plan(X).solver == model.fit(X).solver_ == "gradient"


def test_an_iteration_on_a_flat_spectrum_gives_way(set_thresholds, monkeypatch):
    set_thresholds(small_factor_values=0)
    X = np.random.default_rng(0).standard_normal((900, 2_000))
    for cost in ("seconds", "solving_seconds"):
        cheaper = property(lambda self: 11 - self.strategy.solver.iterative)
        monkeypatch.setattr(estimates.Estimate, cost, cheaper)
    steps, step = [], Iteration.step
    monkeypatch.setattr(Iteration, "step", lambda *given: steps.append(None) or step(*given))
    assert PCA(5).plan(X).solver == "krylov"
    model = PCA(5).fit(X)
    assert model.solver_ in ("gram", "tsqr")
    assert len(steps) <= 3  # it foresees that it would take over a dozen
    assert_right(model, reference(X))


def test_partial_fit_names_the_solver_whose_model_it_can_continue():
    X = planted(300, 40)
    with pytest.raises(ValueError, match='Fit it with solver="covariance"'):
        PCA(3, solver="krylov").fit(X[:200]).set_params(solver="auto").partial_fit(X[200:])
    assert_right(PCA(3, solver="covariance").fit(X[:200]).partial_fit(X[200:]), reference(X))
