"""What the docs say that a model does, in plain float64 NumPy."""

import numpy as np


def baseline_of(values, dates, weights, options):
    """What anomalies are measured from, for every value. Samples of weight 0 do not count."""
    baseline = np.zeros_like(values)
    if not any(options.get(name) for name in ("anomalies", "base_period", "detrend")):
        return baseline
    groups = {"month": dates.month, "season": dates.month % 12 // 3}
    group = groups.get(options.get("anomalies"), 0 * dates.month)
    in_base = weights * in_base_period(dates, options)
    for label in np.unique(group):
        baseline[group == label] = mean_of(values, in_base * (group == label))
    if options.get("anomalies") == "harmonics":
        baseline += least_squares(annual_waves(dates), values - baseline, in_base)
    if options.get("detrend"):
        line = np.vander((dates - dates[0]).days.to_numpy(float), 2)
        baseline += least_squares(line, values - baseline, weights)
    return baseline


def annual_waves(dates):
    """A column of ones, and the cosines and sines of three harmonics."""
    phase = (dates.dayofyear - 1 + dates.hour / 24) / (365 + dates.is_leap_year)
    angles = 2 * np.pi * np.outer(phase, [1, 2, 3])
    return np.column_stack([np.ones(len(dates)), np.cos(angles), np.sin(angles)])


def least_squares(design, values, weights):
    """The best fit to each feature's observed values, at every sample."""
    fitted = np.empty_like(values)
    for feature, own in enumerate(values.T):
        rows = (weights > 0) & ~np.isnan(own)
        roots = np.sqrt(weights[rows])
        coefficients = np.linalg.pinv(roots[:, None] * design[rows]) @ (roots * own[rows])
        fitted[:, feature] = design @ coefficients
    return fitted


def in_base_period(dates, options):
    inside = np.zeros(len(dates), dtype=bool)
    inside[dates.slice_indexer(*options.get("base_period", (None, None)))] = True
    return inside


def mean_of(values, weights):
    """Of the observed values. It is exact for a constant feature."""
    values, weights = values[weights > 0], weights[weights > 0]
    largest = np.fmax.reduce(values)
    return largest + weights @ np.nan_to_num(values - largest) / (weights @ ~np.isnan(values))


class Preprocessed:
    """The matrix that is decomposed, and the way to it and back.

    The samples of ``sample_weights`` above 0 are fitted. Features with a gap in those are masked,
    unless gaps count as the mean.
    """

    def __init__(self, values, dates, options, weights, sample_weights):
        self.missing, self.weights = options["missing"], weights
        self.fitted = sample_weights > 0
        self.live = ~np.isnan(values[self.fitted]).any(axis=0)
        if self.missing == "mean":
            self.live = ~np.isnan(values[self.fitted]).all(axis=0)
        values = values[:, self.live]
        self.baseline = baseline_of(values, dates, sample_weights, options)

        anomalies, own = (values - self.baseline)[self.fitted], sample_weights[self.fitted]
        self.row_weights = own / (own.sum() - own @ own / own.sum())
        self.mean = mean_of(anomalies, own)
        self.observed_mean = self.mean.copy()
        anomalies = np.where(np.isnan(anomalies), self.mean, anomalies)
        spread = np.sqrt(self.row_weights @ (anomalies - self.mean) ** 2)
        if options["standardize"] == "binomial":
            spread = np.sqrt(2 * (self.mean / 2) * (1 - self.mean / 2))
        if options["standardize"] == "poisson":
            spread = np.sqrt(self.mean)
        self.scale = np.ones(len(spread))
        if options["standardize"]:
            self.scale[spread > 0] = spread[spread > 0]
        self.factor = weights[self.live] / self.scale
        if not options["center"]:
            self.mean[(spread > 0) | (not options["standardize"])] = 0
        self.rows = np.sqrt(self.row_weights)[:, None] * (anomalies - self.mean) * self.factor
        """The covariance is ``rows.T @ rows``."""

        self.base_mean = None
        if options.get("base_period"):
            base = in_base_period(dates, options)[self.fitted]
            self.base_mean = mean_of(anomalies[base], own[base])

    def rebased(self, values, dates, options, sample_weights):
        """With the scales as they are, and the baseline and the means of other data."""
        own = Preprocessed(values, dates, options, self.weights, sample_weights)
        own.factor = self.factor
        if not options["center"]:
            own.mean = self.mean
        return own

    def forward(self, values):
        return (values[:, self.live] - self.baseline - self.mean) * self.factor

    def back(self, matrix):
        values = np.full((len(matrix), len(self.live)), np.nan)
        departures = matrix / np.where(self.factor > 0, self.factor, np.inf)
        values[:, self.live] = departures + self.mean + self.baseline
        return values

    def scores(self, values, axes):
        if self.base_mean is None:
            return self._coordinates(values, axes)
        return self._coordinates(values, axes) - axes @ ((self.base_mean - self.mean) * self.factor)

    def denoised(self, values, axes):
        return self.back(self._coordinates(values, axes) @ axes)

    def filled(self, values, axes, variances):
        """The values, with each gap taken from the projection of its sample's expectation.

        The ridge of that expectation is the mean of the variances that are left.
        """
        others = min(self.fitted.sum() - 1, np.count_nonzero(self.factor)) - len(axes)
        noise = (np.square(self.rows).sum() - variances.sum()) / others
        loadings = axes * np.sqrt(np.maximum(variances - noise, 0))[:, None]
        expected = np.full((len(values), axes.shape[1]), np.nan)
        for number, row in enumerate(self.forward(values)):
            seen = ~np.isnan(row)
            if seen.any():
                system = loadings[:, seen] @ loadings[:, seen].T + noise * np.eye(len(axes))
                expected[number] = np.linalg.solve(system, loadings[:, seen] @ row[seen]) @ loadings
        gaps = np.isnan(values)
        completed = np.where(gaps, self.back(expected), values)
        return np.where(gaps, self.denoised(completed, axes), values)

    def _coordinates(self, values, axes):
        if self.missing == "mean":
            rows, at_gaps = self.forward(values), (self.observed_mean - self.mean) * self.factor
            is_empty = np.isnan(rows).all(axis=1, keepdims=True)
            return np.where(np.isnan(rows) & ~is_empty, at_gaps, rows) @ axes.T
        if self.missing == "drop_samples":
            return self.forward(values) @ axes.T
        return self.forward(values)[:, self.factor > 0] @ axes[:, self.factor > 0].T
