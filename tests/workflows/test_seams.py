"""Each kind of addition needs one class, and at most one line that lists it."""

import pickle
import pickletools
import sys
from pathlib import Path

import numpy as np
import pytest
from fixture_data import assert_fitted_on, cloudy, matrix, sea
from labelled import Reference, close, field
from references import assert_right, planted, reference

import daskpca
from daskpca import PCA
from daskpca.api.base import Estimator
from daskpca.engine import Machine, Matrix, Reader
from daskpca.engine.sources import Source
from daskpca.errors import Message, Option
from daskpca.inputs import kinds
from daskpca.inputs.kinds.arrays import ArrayInput
from daskpca.model.decomposition import assemble
from daskpca.model.request import Request
from daskpca.solvers import registry
from daskpca.solvers.base import Strategy
from daskpca.solvers.problem import Problem
from daskpca.solvers.tsqr import TSQR

X = planted(80, 12, dtype=np.float64)


def test_a_new_solver(monkeypatch, tmp_path):
    class Dozen(TSQR):
        name = "dozen"

        def preferred(self, problem):
            return "there are twelve features" if problem.p == 12 else None

    monkeypatch.setattr(registry, "SOLVERS", {"dozen": Dozen(), **registry.SOLVERS})
    assert "dozen: there are twelve features" in str(PCA(3).plan(X))
    assert PCA(3).fit(X).solver_ == "dozen"
    assert_right(PCA(3).fit(X), reference(X))


class Ramp(Source):
    shape, dtype, stored_chunk = (50, 6), np.dtype(float), (7, 4)

    def __getitem__(self, region):
        return np.sqrt(np.arange(300.0)).reshape(self.shape)[region]


def test_a_new_source_and_a_new_kind_of_input(monkeypatch):
    class RampInput(ArrayInput):
        accepts = staticmethod(lambda data: data is Ramp)

        @classmethod
        def of(cls, data, columns=None):
            return cls._of_source(data(), lazy=False)

    monkeypatch.setattr(kinds, "KINDS", [RampInput, *kinds.KINDS])
    close(PCA(2).fit_transform(Ramp), Reference(Ramp()[:], 2).scores(Ramp()[:]))


@pytest.mark.parametrize("solver", registry.SOLVERS.values(), ids=registry.SOLVERS)
def test_a_stage_reaches_every_solver(solver):
    def root(tile):
        yield tile.with_values(np.sqrt(tile.values))

    values, request, machine = Matrix.of([Ramp()]), Request(np.ones(6), 2), Machine.detect(False)
    problem = Problem(values, request)
    for by_feature in solver.directions(problem):
        reader = Reader.of(values, machine).with_stage(root)
        found = solver.solve(reader, problem, Strategy(solver, machine, by_feature))
        variances = assemble(found.spectrum, found.moments, request).variances
        close(variances, Reference(np.sqrt(Ramp()[:]), 2).variances)


class Leading(Estimator):
    def __init__(self, n_components=1, weights=None):
        self.n_components, self.weights = n_components, weights

    def fit(self, X):
        self._fit(X)
        return self


def test_a_second_estimator_plans_labels_saves_and_prints(tmp_path):
    data = field()
    model, expected = Leading(weights="coslat").fit(data), PCA(1, weights="coslat").fit(data)
    assert model.plan(data).n_features == 30
    model.to_zarr(tmp_path / "leading.zarr", data)
    for copy in (Leading.from_zarr(tmp_path / "leading.zarr"), pickle.loads(pickle.dumps(model))):
        assert str(copy) == str(expected).replace("PCA of", "Leading of")
        assert copy.to_dataset(data).equals(expected.to_dataset(data))


def test_a_message_keeps_its_options_on_the_way_from_a_worker():
    error = pickle.loads(
        pickle.dumps(ValueError(Message("Use ", Message(Option("tol", 0.1), "."))))
    )
    assert str(error) == "Use tol=0.1."
    assert error.args[0].spelled(lambda option: option.name.upper()) == "Use TOL."


@pytest.mark.parametrize(
    "model", [PCA(2), PCA(2).fit(field()), PCA(2).partial_fit(X[:1])], ids=range(3)
)
def test_a_pickle_names_only_the_public_class(model):
    texts = [
        text for _, text, _ in pickletools.genops(pickle.dumps(model)) if isinstance(text, str)
    ]
    assert {text for text in texts if text.startswith("daskpca")} == {"daskpca", "daskpca_format"}


def test_a_pickled_stream_goes_on_from_any_point():
    model = PCA(3, weights=np.arange(12.0))
    for batch in (X[:1] * np.nan, X[:1], X[1:2], X[2:]):
        model = pickle.loads(pickle.dumps(model.partial_fit(batch)))
    assert_right(model, reference(X, weights=np.arange(12.0)))


def test_pickles_of_the_first_release_open():
    old = (Path(__file__).parents[1] / "data" / "models-0.1.pickle").read_bytes()
    modules = {name: module for name, module in sys.modules.items() if name.startswith("daskpca")}
    with daskpca.old_pickles():
        models = pickle.loads(old)
    assert modules.items() <= sys.modules.items()
    with pytest.raises(ImportError):
        pickle.loads(old)
    models = pickle.loads(pickle.dumps(models))
    assert {type(model) for model in models.values()} == {PCA}
    assert_fitted_on(models["field"], sea(range(24)))
    assert_fitted_on(models["field"].partial_fit(sea(range(24, 36))), sea(range(36)))
    assert_right(models["stream"].partial_fit(matrix()[2:]), reference(matrix()))
    rotated = PCA(3, whiten=True, standardize=True).fit(matrix()).rotate()
    close(models["rotated"].transform(matrix()), rotated.transform(matrix()), 1e-7)
    assert list(models["table"].feature_names_in_) == list("abcdef")
    assert np.isfinite(models["filled"].denoise(cloudy())).all()
    assert models["unfitted"].get_params() == PCA(4, tol=1e-3).get_params()
