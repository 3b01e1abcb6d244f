"""The sums from which each feature's annual harmonics are fitted, and the trend of what is left."""

from typing import NamedTuple

import numpy as np

from daskpca.model.baseline import Timing
from daskpca.model.harmonics import N_WAVES, waves
from daskpca.numerics.arrays import as_slice
from daskpca.numerics.comoments import nonzero

_TERMS = 1 + N_WAVES
_VALUES_AT_ONCE = 2**18
_ROUNDING = 1e-10


class ClassSums(NamedTuple):
    """Weighted sums over some samples. Their terms are 1, the waves and, for a trend, the time."""

    origin: np.ndarray
    """One of each feature's values, so that a constant leaves exactly nothing."""
    gram: np.ndarray
    """The terms' Gram matrix over each feature's values; one for all, if none has a gap."""
    products: np.ndarray
    """The products of each feature, less its origin, with each term."""

    @classmethod
    def of(
        cls, values: np.ndarray, terms: np.ndarray, weights: np.ndarray, complete: bool
    ) -> "ClassSums":
        """Return the sums of one class's rows, whose regressors are ``terms``."""
        n, p = values.shape
        size = terms.shape[1]
        weighted = terms * weights[:, None]
        origin = np.empty(p)
        products = np.empty((p, size))
        gram = (terms.T @ weighted)[None] if complete else np.empty((p, size, size))
        pairs = None if complete else (terms[:, :, None] * weighted[:, None]).reshape(n, -1)
        step = max(_VALUES_AT_ONCE // n, 1)
        for left in range(0, p, step):
            own = slice(left, left + step)
            part = values[:, own].astype(np.float64)
            if pairs is None:
                origin[own] = part[0]
                part -= origin[own]
            else:
                gaps = np.isnan(part)
                origin[own] = np.nan_to_num(np.fmax.reduce(part))
                part -= origin[own]
                part[gaps] = 0
                gram[own] = (~gaps.T @ pairs).reshape(-1, size, size)
            products[own] = part.T @ weighted
        return cls(origin, gram, products)

    @property
    def mass(self) -> np.ndarray:
        """The sum of the weights of each feature's values."""
        return self.gram[:, 0, 0]

    def about(self, origin: np.ndarray) -> np.ndarray:
        """Return the products as they would be with another origin."""
        return self.products + (self.origin - origin)[:, None] * self.gram[:, 0]

    def merge(self, other: "ClassSums") -> "ClassSums":
        origin = np.where(self.mass > 0, self.origin, other.origin)
        return ClassSums(origin, self.gram + other.gram, self.about(origin) + other.about(origin))

    def coefficients(self, least: float) -> np.ndarray:
        """Return the least-squares coefficients of the 1 and the waves, about the origin.

        What the samples tell with less than the ``least`` share of their weight is drawn to 0.
        """
        sizes, directions = np.linalg.eigh(self.gram[:, :_TERMS, :_TERMS])
        sizes = np.maximum(sizes, least * nonzero(self.mass)[:, None])
        along = self.products[:, None, :_TERMS] @ directions
        return (along / sizes[:, None] @ directions.transpose(0, 2, 1))[:, 0]


class HarmonicSums(NamedTuple):
    """The sums of each class of samples: a group, inside the base period or outside it."""

    classes: tuple[int, ...]
    """Each class's code: twice its group, and 1 more inside the base period."""
    sums: tuple[ClassSums, ...]

    @classmethod
    def of(
        cls,
        values: np.ndarray,
        rows: np.ndarray,
        weights: np.ndarray | None,
        timing: Timing,
        complete: bool,
    ) -> "HarmonicSums":
        """Return the weighted sums of some rows. Unless they are ``complete``, NaN is a gap."""
        terms = terms_of(timing, rows)
        weights = np.ones(len(rows)) if weights is None else weights
        codes = 2 * timing.group[rows] + timing.in_base[rows]
        classes = np.unique(codes).tolist()
        sums = []
        for code in classes:
            own = as_slice(np.flatnonzero(codes == code))
            sums.append(ClassSums.of(values[own], terms[own], weights[own], complete))
        return cls(tuple(classes), tuple(sums))

    def merge(self, other: "HarmonicSums") -> "HarmonicSums":
        merged = dict(zip(self.classes, self.sums, strict=True))
        for code, sums in zip(other.classes, other.sums, strict=True):
            merged[code] = merged[code].merge(sums) if code in merged else sums
        return HarmonicSums(tuple(merged), tuple(merged.values()))

    def baseline_rows(self, timing: Timing, least: float = _ROUNDING) -> np.ndarray:
        """Return the table that ``Baseline.of_rows`` takes.

        ``least`` is as for ``ClassSums.coefficients``.
        """
        assert timing.basis is not None
        by_class = dict(zip(self.classes, self.sums, strict=True))
        p = len(self.sums[0].origin)
        means = np.full((timing.n_groups, p), np.nan)
        harmonics = np.zeros((timing.n_groups, N_WAVES, p))
        everywhere, in_base = _Residuals(p), _Residuals(p)
        groups_in_base = [code // 2 for code in by_class if code % 2]
        for group in groups_in_base:
            base = by_class[2 * group + 1]
            coefficients = base.coefficients(least)
            is_known = base.mass > 0
            of_waves = timing.basis @ coefficients.T
            means[group] = np.where(is_known, base.origin + of_waves[0], np.nan)
            harmonics[group] = of_waves[1:]
            in_base.add(base, base.origin, coefficients, is_known)
            for code in {2 * group, 2 * group + 1} & by_class.keys():
                everywhere.add(by_class[code], base.origin, coefficients, is_known)

        trend = everywhere.line() if timing.detrend else np.empty((0, p))
        centres = in_base.mean_less(trend), everywhere.mean_less(trend)
        return np.vstack([means, trend, harmonics.reshape(-1, p), *centres])

    def variance_of(self, of_waves: np.ndarray, slopes: np.ndarray, timing: Timing) -> np.ndarray:
        """Return the variance of each of some baselines, over samples that have no gaps.

        ``of_waves`` is groups × (1 and the waves) × baselines. ``slopes`` has a row or none.
        """
        assert timing.basis is not None
        mass, total, squares = 0.0, 0.0, 0.0
        for code, sums in zip(self.classes, self.sums, strict=True):
            if sums.mass[0] > 0:
                terms = np.vstack([np.linalg.solve(timing.basis, of_waves[code // 2]), slopes])
                products = sums.gram[0] @ terms
                mass += sums.mass[0]
                total += products[0]
                squares += (terms * products).sum(axis=0)
        return np.maximum(squares - total**2 / mass, 0) / (mass - 1)

    def seasonal_time_variance(self) -> float:
        """Return the variance of the samples' times that the groups' harmonics explain."""
        grams = [sums.gram[0] for sums in self.sums]
        held = sum(gram[-1, :-1] @ np.linalg.pinv(gram[:-1, :-1]) @ gram[-1, :-1] for gram in grams)
        mass, times = np.sum(grams, axis=0)[0, [0, -1]]
        return float(held / mass - (times / mass) ** 2)


def terms_of(timing: Timing, rows: np.ndarray) -> np.ndarray:
    """Return the regressors at some rows: 1 and the waves in the timing's basis, and any time."""
    assert timing.phase is not None
    terms = waves(timing.phase[rows]) @ timing.basis
    return np.column_stack([terms, timing.time[rows]]) if timing.detrend else terms


class _Residuals:
    """Sums for each feature over what the harmonics leave of it, and over the times."""

    def __init__(self, p: int) -> None:
        self.mass, self.values, self.times, self.squared_times, self.products = np.zeros((5, p))

    def add(
        self, sums: ClassSums, origin: np.ndarray, coefficients: np.ndarray, is_known: np.ndarray
    ) -> None:
        """Add a class's residuals from the harmonics that have this origin and coefficients."""
        gram = sums.gram * is_known[:, None, None]
        left = sums.about(origin) * is_known[:, None]
        left -= (gram[:, :, :_TERMS] @ coefficients[:, :, None])[..., 0]
        self.mass += gram[:, 0, 0]
        self.values += left[:, 0]
        if left.shape[1] > _TERMS:
            self.times += gram[:, 0, -1]
            self.squared_times += gram[:, -1, -1]
            self.products += left[:, -1]

    def line(self) -> np.ndarray:
        """Return the offset and the slope of the residuals' trend."""
        middle = self.times / nonzero(self.mass)
        squares = self.squared_times - middle * self.times
        has_spread = squares > _ROUNDING * self.squared_times
        slope = (self.products - middle * self.values) / np.where(has_spread, squares, np.inf)
        return np.array([self.values / nonzero(self.mass) - slope * middle, slope])

    def mean_less(self, trend: np.ndarray) -> np.ndarray:
        """Return each feature's mean residual, after the trend if there is one."""
        if not len(trend):
            return self.values / nonzero(self.mass)
        return (self.values - trend[1] * self.times) / nonzero(self.mass) - trend[0]


def values_to_sum(timing: Timing, complete: bool) -> int:
    """Return how many numbers the sums of all the classes take, for each feature."""
    classes = timing.n_groups if timing.in_base.all() else 2 * timing.n_groups
    size = _TERMS + 1 if timing.detrend else _TERMS
    gram = 0 if complete else size**2
    return classes * (1 + size + gram)
