"""The baseline of data with gaps, which EM estimates together with the components.

The mean of a group's observed values is off by the weather that the gaps hide. So each pass fits
the groups' means and the trend again, to what the components leave of the observed values.
"""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from daskpca.engine import Reader
from daskpca.fitting.baselines import HarmonicFold, find_baseline
from daskpca.fitting.gaps.predictor import Predictor
from daskpca.fitting.harmonic_sums import HarmonicSums
from daskpca.model import posterior
from daskpca.model.baseline import Baseline, Timing
from daskpca.model.decomposition import Decomposition
from daskpca.model.gaps import as_if_complete
from daskpca.numerics.linalg import panels, top_eigenpairs

_MAX_CYCLES = 8  # patterns over the groups, from which a feature's unknown means are estimated
_ROUNDS = 20
# A feature that is never seen in some season could have any harmonics there. So what its samples
# tell with less than this share of their weight is drawn towards 0.
_LEAST_SEEN = 0.02


class LineSums(NamedTuple):
    """Weighted sums over observed values, for parallel lines in time: one for each group."""

    groups: np.ndarray
    """The groups that have a row in ``weights``, ``values`` and ``times``."""
    weights: np.ndarray
    values: np.ndarray
    times: np.ndarray
    """The sums of the times. Without a trend it has no columns, nor have the next two."""
    squared_times: np.ndarray
    products: np.ndarray
    """The sums of the times multiplied by the values."""

    @classmethod
    def of(
        cls,
        values: np.ndarray,
        observed: np.ndarray,
        rows: np.ndarray,
        weights: np.ndarray,
        timing: Timing,
    ) -> "LineSums":
        """Return the sums of some rows. ``observed`` is 1 at values; at gaps, both arrays are 0."""
        groups, places = np.unique(timing.group[rows], return_inverse=True)

        def by_group(factors: np.ndarray, array: np.ndarray) -> np.ndarray:
            return sparse.csr_array((factors, (places, np.arange(len(rows))))) @ array

        sums = groups, by_group(weights, observed), by_group(weights, values)
        if not timing.detrend:
            return cls(*sums, np.empty((len(groups), 0)), np.empty(0), np.empty(0))
        time = timing.time[rows]
        times = by_group(weights * time, observed)
        return cls(*sums, times, (weights * time**2) @ observed, (weights * time) @ values)

    def merge(self, other: "LineSums") -> "LineSums":
        groups = np.union1d(self.groups, other.groups)
        tables = []
        for name in ("weights", "values", "times"):
            table = np.zeros((len(groups), getattr(self, name).shape[1]))
            table[np.searchsorted(groups, self.groups)] = getattr(self, name)
            table[np.searchsorted(groups, other.groups)] += getattr(other, name)
            tables.append(table)
        squared_times = self.squared_times + other.squared_times
        return LineSums._make([groups, *tables, squared_times, self.products + other.products])

    def per_weight(self, sums: np.ndarray) -> np.ndarray:
        """Return sums as means in each group, with 0 where a group has no value."""
        return sums / np.where(self.weights > 0, self.weights, np.inf)

    def scatter(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the scatter of the times within the groups, and their product with the values."""
        middles = self.per_weight(self.times)
        squares = self.squared_times - np.einsum("gj,gj->j", middles, self.times)
        return squares.clip(0), self.products - (middles * self.values).sum(axis=0)

    def seasonal_time_variance(self) -> float:
        """Return the variance of the samples' times that the groups' means explain."""
        weights = self.weights[:, 0]
        middles = self.per_weight(self.times)[:, 0]
        steps = middles - np.average(middles, weights=weights)
        return float(np.average(steps**2, weights=weights))


BaselineSums = LineSums | HarmonicSums


def first_baseline(reader: Reader, timing: Timing) -> Baseline:
    """Return the baseline that EM starts from: that of the observed values.

    It ignores any base period, because values outside that tell of the gaps too.
    """
    timing = _without_base_period(timing)
    if timing.phase is None:
        return find_baseline(reader, timing, complete=False, by_feature=False)
    found = reader.read(HarmonicFold, timing, False)
    assert found is not None
    return Baseline.of_rows(found.sums.baseline_rows(timing, _LEAST_SEEN), timing)


def _without_base_period(timing: Timing) -> Timing:
    return timing._replace(in_base=np.broadcast_to(True, timing.in_base.shape))


def sums_for_baseline(
    values: np.ndarray, observed: np.ndarray, rows: np.ndarray, weights: np.ndarray, timing: Timing
) -> BaselineSums:
    """Return the sums of some rows. ``observed`` is 1 at values; at gaps, both arrays are 0."""
    if timing.phase is None:
        return LineSums.of(values, observed, rows, weights, timing)
    complete = bool(observed.all())
    values = values if complete else np.where(observed, values, np.nan)
    return HarmonicSums.of(values, rows, weights, _without_base_period(timing), complete)


def refitted(predictor: Predictor, residuals: Any, coordinates: Any) -> Baseline:
    """Return the next baseline: the predictor's, plus the means and trend that its pass showed.

    ``residuals`` and ``coordinates`` are that pass's sums. The means and trend of the residuals
    correct the baseline. Those of the coordinates move into it, so that the components are left
    with anomalies. The mean of a group is NaN for a feature that it never has.
    """
    before, columns = predictor.level.baseline, predictor.columns
    assert before is not None
    if isinstance(residuals, HarmonicSums):
        return _refitted_harmonics(predictor, residuals, coordinates)
    patterns = predictor.axes / predictor.unit
    change = residuals.per_weight(residuals.values) / predictor.unit
    group_coordinates = coordinates.per_weight(coordinates.values)

    trend = np.zeros_like(before.trend)
    if len(trend):
        slope = before.trend[1, columns]
        of_residuals, of_coordinates = _slopes(residuals, coordinates, slope * predictor.unit)
        of_residuals /= predictor.unit
        trend[1, columns] = slope + of_residuals + of_coordinates @ patterns
        change -= residuals.per_weight(residuals.times) * of_residuals
        group_coordinates -= coordinates.per_weight(coordinates.times) * of_coordinates

    change += group_coordinates @ patterns
    change[residuals.weights == 0] = np.nan
    means = _table(before)
    means[np.ix_(residuals.groups, columns)] += change
    return Baseline(means, trend)


def _refitted_harmonics(
    predictor: Predictor, residuals: HarmonicSums, coordinates: HarmonicSums
) -> Baseline:
    """Return the next baseline as ``refitted`` does, for one with harmonics."""
    before, timing = predictor.level.baseline, predictor.level.timing
    columns = predictor.columns
    assert before is not None and before.harmonics is not None and timing is not None
    rows = np.zeros((timing.n_terms + 2, before.means.shape[1]))
    rows[:, columns] = residuals.baseline_rows(timing, _LEAST_SEEN) / predictor.unit
    if len(predictor.axes):
        rows[:, columns] += coordinates.baseline_rows(timing) @ (predictor.axes / predictor.unit)
    change = Baseline.of_rows(rows, timing)
    trend = before.trend + change.trend
    trend[:1] = 0  # the offsets go into the means
    means = _table(before) + _table(change)
    return Baseline(means, trend, harmonics=before.harmonics + change.harmonics)


def with_hidden_means(of_trial: Baseline, first: Baseline) -> Baseline:
    """Return a trial's baseline, with the first one's means where all values were hidden."""
    means = np.where(np.isnan(of_trial.means), _table(first), of_trial.means)
    return dataclasses.replace(of_trial, means=means)


def _table(baseline: Baseline) -> np.ndarray:
    """Return a new array of each group's baseline at time 0."""
    return baseline.at_time_zero(np.arange(len(baseline.means)), slice(None))


def _slopes(
    residuals: LineSums, coordinates: LineSums, present: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the slopes of residuals and of coordinates. ``present`` is the baseline's slope."""
    squares, products = coordinates.scatter()
    if squares[0] <= 1e-9 * coordinates.squared_times[0]:  # each group is of one time
        return -present, np.zeros_like(products)
    # The line through a few close times could point anywhere, so such a slope is drawn towards 0.
    least = squares[0] / coordinates.weights.sum()
    own_squares, own_products = residuals.scatter()
    whole = (own_squares * present + own_products) / np.maximum(own_squares, least)
    return whole - present, products / squares


def completed(baseline: Baseline, spreads: np.ndarray) -> Baseline:
    """Return the baseline with an estimate of each mean that a feature with data lacks.

    Features go through the year in a few common ways. A feature's other means tell its own.
    """
    known = ~np.isnan(baseline.means)
    part = np.ix_(known.any(axis=1), known.any(axis=0))
    known = known[part].T
    if known.all():
        return baseline
    cycles = baseline.means[part].T
    levels = np.nanmean(cycles, axis=1, keepdims=True)
    cycles = np.where(known, cycles - levels, 0)
    # In these units no feature outweighs the others.
    units = np.hypot(cycles.std(axis=1), spreads[part[1].ravel()])[:, None]
    cycles = _with_gaps_filled(cycles / units, known)
    means = baseline.means.copy()
    means[part] = np.where(known, means[part].T, cycles * units + levels).T
    return dataclasses.replace(baseline, means=means)


def _with_gaps_filled(cycles: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Fill the unknown entries of each feature's annual cycle in place, and return the cycles.

    This is regularised EM on a row for each feature, with the row's level as one more axis.
    """
    n_features, n_groups = cycles.shape
    count = min(_MAX_CYCLES, n_groups // 2, n_features // 2)
    gappy = np.flatnonzero(~known.all(axis=1))
    for _ in range(_ROUNDS):
        centred = cycles - cycles.mean(axis=1, keepdims=True)
        scatter = centred.T @ centred
        if not (count and scatter.any()):
            break
        values, axes = top_eigenpairs(scatter, count)
        rest = (np.trace(scatter) - values.sum()) / max(min(cycles.shape) - 1 - count, 1)
        signal = posterior.signal_to_noise(values, max(rest, 1e-9 * values[0]))
        axes = np.vstack([axes, np.full(n_groups, n_groups**-0.5)])
        signal = np.append(signal, 1e12)
        for panel in panels(len(gappy)):
            rows, observed = cycles[gappy[panel]], known[gappy[panel]]
            grams = posterior.masked_grams(observed, axes)
            coordinates = posterior.exact_coordinates((rows * observed) @ axes.T, grams, signal)
            cycles[gappy[panel]] = np.where(observed, rows, coordinates @ axes)
    return cycles


def added_variance(
    wanted: Baseline, fitted: Baseline, samples: BaselineSums, timing: Timing
) -> np.ndarray:
    """Return how much more each feature varies about ``wanted`` than about ``fitted``.

    The ``fitted`` baseline is by least squares. The two differ by a base period, and because a
    trend is taken only after the groups' means.
    """
    if isinstance(samples, HarmonicSums):
        assert wanted.harmonics is not None and fitted.harmonics is not None
        levels = _table(wanted) - _table(fitted)
        of_waves = np.concatenate([levels[:, None], wanted.harmonics - fitted.harmonics], axis=1)
        return samples.variance_of(of_waves, wanted.trend[1:] - fitted.trend[1:], timing)
    differences = wanted.at_time_zero(samples.groups, slice(None))
    differences -= fitted.at_time_zero(samples.groups, slice(None))
    weights = samples.weights[:, 0]
    squares = np.zeros(wanted.means.shape[1])
    if len(wanted.trend):
        slope = wanted.trend[1] - fitted.trend[1]
        differences += samples.per_weight(samples.times) * slope
        squares += samples.scatter()[0] * slope**2
    differences = differences[weights > 0]
    weights = weights[weights > 0]
    differences -= weights @ differences / weights.sum()
    return (squares + weights @ differences**2) / (weights.sum() - 1)


def leaves_a_component(baseline: Baseline, samples: BaselineSums, model: Decomposition) -> bool:
    """Return whether the wanted anomalies have a component beyond those of EM's model.

    Groups' means that are taken before the trend hold some of it: December is later than January.
    That leaves a sawtooth in time with the pattern of the slopes, which EM's anomalies lack.
    """
    if not len(baseline.trend):
        return False
    pattern = baseline.trend[1, model.preprocessing.columns] * model.preprocessing.factor
    outside = pattern @ pattern - np.square(model.axes @ pattern).sum()
    variance = outside * samples.seasonal_time_variance()
    # Noise alone gives components of up to four times its mean variance (Marchenko and Pastur).
    return bool(variance > 4 * posterior.shrinkage(as_if_complete(model)))
