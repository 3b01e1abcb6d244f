"""Every fold keeps the engine's laws: grouping does not matter, and nothing given is changed."""

import copy
import inspect
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from references import planted

from daskpca import PCA
from daskpca.engine.keeping.rows import RowSumsFold
from daskpca.fitting.baselines import GroupFold, HarmonicFold
from daskpca.fitting.gaps.expectation import ExpectationFold, Guess
from daskpca.fitting.gaps.hidden_values import Hiding
from daskpca.fitting.gaps.means import ColumnMeansFold, MeansFold
from daskpca.fitting.gaps.predictor import Level, Predictor
from daskpca.fitting.gaps.whole_features import PresenceFold
from daskpca.fitting.gaps.whole_samples import CensusFold, ColumnCensusFold, ScreeningFold
from daskpca.model.baseline import Baseline, Timing
from daskpca.model.projection import Projector
from daskpca.model.request import Request
from daskpca.model.statistics.maps import MapFold
from daskpca.numerics.fold import Collect, CollectColumns, Fold
from daskpca.numerics.observed import CountFold, ObservedFold
from daskpca.numerics.tiles import Tile
from daskpca.solvers import (
    columns,
    covariance,
    covariance_products,
    gram,
    gram_by_rows,
    sketch,
    tsqr,
)
from daskpca.solvers.cross.links import ScoresFold

N, P = 40, 12
X = planted(N, P, dtype=np.float64)
X[:, 3] = X[7] = np.nan
REQUEST = Request(np.linspace(1, 2, P), n_components=P - 1, standardize=True)
ROWS, COLUMNS = (np.random.default_rng(0).normal(size=(3, size)) for size in (P, N))
TIMING = Timing(np.arange(N) % 3, np.arange(N) - 20.0, np.arange(N) < 30, 3, detrend=True)
HARMONIC = TIMING._replace(phase=np.arange(N) * 0.103 % 1, basis=np.eye(7))
KNOWN = columns.KnownColumns(np.arange(P), np.full(P, 280.0), np.ones(P), np.linspace(1, 2, P))
HIDING = Hiding(np.eye(P - 1, dtype=bool), np.delete(np.arange(P), 3), most_gaps=1)
LEVEL = Level(np.zeros(P), Baseline(X[:3], np.zeros((2, P))), TIMING)
PREDICTOR = Predictor.of(PCA(2).fit(X[:20])._decomposition, LEVEL, np.ones(P), np.float64)
GUESS = Guess(PREDICTOR, ROWS[:, 1:], np.linspace(1, 2, N), HIDING, returns_coordinates=True)
PROBES = covariance_products.Probes(
    np.delete(ROWS, 3, axis=1), np.full(P - 1, 280.0), np.ones(3), False
)


def moments(of):
    return [of.n, of.columns, of.mean, of.squares]


def scatter(summary):
    return [*moments(summary.moments), summary.matrix]


def factor(summary):
    return [*moments(summary.moments), summary.matrix.T @ summary.matrix]


def by_column(sums):
    return [*moments(sums.joined_moments()), sums.samples, sums.total]


def expectation(found):
    sums = [*found.filled, *found.misses, *found.residual_sums, *found.coordinate_sums]
    return [*sums, np.concatenate([values for _, values in found.coordinates])]


def first_rows(tile):
    yield tile.take([0, 1])


def row_sums(tile):
    yield Tile(
        tile.values.sum(axis=1, keepdims=True, where=tile.values > 0), tile.rows, np.arange(1)
    )


# Each fold's operands, and what its summary means, whatever form that has.
FOLDS = {
    covariance.ScatterFold: ((REQUEST,), scatter),
    covariance.Float32ScatterFold: ((REQUEST, 100.0), scatter),
    tsqr.FactorFold: ((1e-6,), factor),
    sketch.SketchFold: ((REQUEST,), factor),
    covariance_products.SurveyFold: (
        (ROWS,),
        lambda survey: [*moments(survey.moments), survey.product],
    ),
    covariance_products.ProductFold: ((PROBES,), list),
    gram_by_rows.CombinationFold: ((gram_by_rows.Factors(COLUMNS, PROBES.shift),), list),
    gram_by_rows.ProjectionFold: (
        (gram_by_rows.Projection(gram_by_rows.Factors(PROBES.vectors, PROBES.shift)),),
        lambda tiles: [np.concatenate([tile.values for tile in tiles])],
    ),
    gram.GramFold: ((REQUEST,), by_column),
    gram.GramFactorFold: ((REQUEST,), lambda sums: [sums.total.T @ sums.total]),
    columns.GramProductFold: ((REQUEST, COLUMNS), by_column),
    columns.LoadingsFold: ((REQUEST, COLUMNS), lambda sums: [sums.joined_loadings()]),
    columns.LoadingsAndScoresFold: (
        (REQUEST, COLUMNS),
        lambda sums: [sums.joined_loadings(), sums.total],
    ),
    PresenceFold: (
        (),
        lambda found: [found.samples, *map(np.hstack, zip(*found.counts, strict=True))],
    ),
    RowSumsFold: (
        (Projector(PCA(2).fit(X[:20])._decomposition),),
        lambda found: [found[0], found[1].coordinates],
    ),
    ScoresFold: ((KNOWN, ROWS), lambda sums: [sums.total]),
    ExpectationFold: ((GUESS,), expectation),
    ObservedFold: ((), list),
    GroupFold: ((TIMING, True), lambda sums: [sums.baseline(TIMING).values]),
    HarmonicFold: ((HARMONIC, False), lambda sums: [sums.baseline(HARMONIC).values]),
    CollectColumns: ((first_rows,), lambda tiles: [np.hstack([tile.values for tile in tiles])]),
    CountFold: ((), list),
    MeansFold: (((N, P), np.linspace(1, 2, N)), list),
    ColumnMeansFold: (((N, P), None), list),
    CensusFold: ((N, (range(5), range(5, P))), list),
    ColumnCensusFold: ((N, (range(5), range(5, P))), list),
    ScreeningFold: (
        (P, covariance.ScatterFold, REQUEST),
        lambda found: [found.live, *scatter(found.summary)],
    ),
    MapFold: (
        (Projector(PCA(2).fit(X[:20])._decomposition).whole, None),
        lambda sums: [sums.columns, *sums.moments],
    ),
    Collect: ((row_sums,), lambda tiles: [np.concatenate([tile.values for tile in tiles])]),
}


def descendants(kind):
    return {one for child in kind.__subclasses__() for one in (child, *descendants(child))}


def test_every_fold_is_listed():
    own = {kind for kind in descendants(Fold) if kind.__module__.startswith("daskpca")}
    assert {kind for kind in own if not inspect.isabstract(kind)} == set(FOLDS)


def unchanged(function, *arguments):
    """The function's value. Its arguments must be afterwards as they were."""
    before = pickle.dumps(copy.deepcopy(arguments))
    value = function(*arguments)
    assert pickle.dumps(copy.deepcopy(arguments)) == before
    return value


@pytest.mark.parametrize("fold", FOLDS, ids=lambda fold: fold.__name__)
@settings(max_examples=12, derandomize=True, deadline=None, database=None)
@given(cuts=st.sets(st.integers(1, 9), min_size=2, max_size=2))
def test_the_laws(fold, cuts):
    operands, meaning = FOLDS[fold]
    whole = Tile(X, np.arange(N), np.arange(P))
    if fold.by_feature:
        tiles = list(
            map(
                whole.take_columns,
                np.split(np.arange(P), [cut + 2 * (cut > 2) for cut in sorted(cuts)]),
            )
        )
    else:
        tiles = list(map(whole.take, np.split(np.arange(N), [4 * cut for cut in sorted(cuts)])))

    def folded(previous, tiles, operands):
        running = fold(previous, *operands)
        for tile in tiles:
            borrowed = tile.with_values(tile.values.copy())
            running.add(borrowed)
            np.testing.assert_array_equal(borrowed.values, tile.values)
            borrowed.values[:] = np.inf  # the engine may reuse this memory
        return running.result()

    def summary(previous, *tiles):
        return unchanged(folded, previous, tiles, operands)

    def merge(first, second):
        return unchanged(fold(None, *operands).merge, first, second)

    expected = meaning(folded(None, [whole], operands))  # which also fills the operands' caches
    a, b, c = (summary(None, tile) for tile in tiles)
    for found in (
        merge(merge(a, b), c),
        merge(a, merge(b, c)),
        summary(a, *tiles[1:]),
        summary(None, *tiles),
    ):
        for actual, wanted in zip(meaning(found), expected, strict=True):
            np.testing.assert_allclose(actual, wanted, atol=1e-10 * np.nanmax(np.abs(wanted)))
