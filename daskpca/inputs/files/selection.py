"""A region, a period and some months of a field, chosen by label.

``Selection.cut`` turns labels into indexes, from the coordinates alone. ``Cut.applied_to`` takes
those from the data.
"""

import functools
import operator
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from daskpca.errors import Message, Option
from daskpca.inputs import cf
from daskpca.inputs.coords import Indexers, Labelled, taken
from daskpca.inputs.grids import geography
from daskpca.inputs.time.axis import SampleAxis
from daskpca.inputs.time.dates import read_dates

Range = tuple[str | None, str | None]
Wanted = str | Range | list[str]
"""One label, two ends, or several labels, as text."""
_ROUNDING = 1e-6  # of labels that went through float32


class Cut(NamedTuple):
    """A selection as indexes."""

    places: Indexers
    """The indexes along each dimension that is cut, in the order in which they are wanted."""
    single: frozenset[Hashable]
    """The dimensions of which one label was asked for, and which become scalars."""
    renumbered: dict[Hashable, np.ndarray]
    """New labels for a longitude whose region crosses the end of the axis."""
    mask: xr.Variable | None
    """Which of the cells at those indexes to keep, if the selection is no box."""

    def applied_to(self, data: Any) -> Any:
        data = taken(data, {d: at for d, at in self.places.items() if d not in self.renumbered})
        for dim, labels in self.renumbered.items():
            data = _in_runs(data, dim, self.places[dim])
            data = data.assign_coords({dim: (dim, labels, data[dim].attrs)})
        if self.mask is not None:
            data = _masked(data, self.mask)
        return data.isel(dict.fromkeys(self.single, 0))


def _masked(data: Any, mask: xr.Variable) -> Any:
    """The data with NaN outside the mask, in each variable that has all the mask's dimensions."""
    if isinstance(data, xr.Dataset):
        return data.assign({name: _masked(data[name], mask).variable for name in data})
    if not set(mask.dims) <= set(data.dims):
        return data
    return data.copy(deep=False, data=data.variable.where(mask).data)


class _Test(NamedTuple):
    """Which labels of a coordinate one option asks for."""

    option: Option
    coord: xr.DataArray
    wanted: Wanted | None
    """The labels as they were asked for; None for a time, whose dimension stays as it is."""
    inside: np.ndarray
    parts: tuple["_Test", ...] = ()
    """If several labels are asked for, the test of each."""

    @property
    def mask(self) -> xr.Variable:
        return xr.Variable(self.coord.dims, self.inside.reshape(self.coord.shape))


class Selection(NamedTuple):
    labels: Mapping[str, Wanted] = {}
    months: Sequence[int] = ()

    @classmethod
    def of(cls, sel: Mapping[Hashable, Any] | None, months: Any) -> "Selection":
        """The selection that the parameters of ``daskpca.open`` ask for."""
        if sel is not None and not isinstance(sel, Mapping):
            why = ' must be a mapping, such as {"lat": slice(20, 80), "level": [500, 850]}.'
            raise TypeError(Message(Option("sel"), why))
        labels = {str(name): _wanted(name, given) for name, given in (sel or {}).items()}
        return cls(labels, [] if months is None else _checked_months(months))

    @property
    def is_everything(self) -> bool:
        return not (self.labels or self.months)

    def applied_to(self, data: Any, sample_dims: Sequence[Hashable] = ()) -> Any:
        if self.is_everything:
            return data
        if not isinstance(data, Labelled):
            template = "{} and {} choose by coordinates, which a table or a bare matrix lacks."
            options = Message.filled(template, Option("sel"), Option("months"))
            raise ValueError(Message(options, " Leave them out."))
        return self.cut(data, sample_dims).applied_to(data)

    def cut(self, data: Labelled, sample_dims: Sequence[Hashable] = ()) -> Cut:
        """The indexes of what is selected. Selecting nothing is an error."""
        names = [name for name in self.labels if not _names_time(name, data, sample_dims)]
        tests = [_test_of(_coordinate(data, name), name, self.labels[name]) for name in names]
        single = _single_labels(tests)
        # One lead of a forecast has one valid time for each start.
        axis = _axis(data, sample_dims, single)
        tests += self._tests_of_time(data, sample_dims, axis)
        for test in tests:
            for one in test.parts or [test]:
                _require_some(one)
        places, mask = _places_and_mask(tests, cf.find_time(data), axis.time_name)
        for test in tests:
            if isinstance(test.wanted, list) and test.coord.ndim == 1:
                (dim,) = test.coord.dims
                places[dim] = _in_order_asked(test, places[dim])
        renumbered = {}
        for test in filter(_is_range_of_longitudes, tests):
            (dim,) = test.coord.dims
            if (np.diff(places[dim]) != 1).any():
                places[dim], renumbered[dim] = _from_the_west(test, places[dim])
        return Cut(places, frozenset(single), renumbered, mask)

    def places_along(
        self, data: Labelled, dim: Hashable, sample_dims: Sequence[Hashable] = ()
    ) -> np.ndarray:
        """The places along one dimension that the selection may need. There may be none.

        That is for a part of the data, such as one file. The whole is still to be cut.
        """
        axis = _axis(data, sample_dims, {})
        tests: list[_Test] = []
        if axis.time is not None and axis.time.dims == (dim,) and not _has_leads(data, axis):
            tests += self._tests_of_time(data, sample_dims, axis)
        for name, wanted in self.labels.items():
            if not _names_time(name, data, sample_dims):
                coord = _find_coordinate(data, name)
                if coord is not None and coord.name in data.coords and coord.dims == (dim,):
                    tests.append(_test_of(coord, name, wanted))
        inside = np.ones(data.sizes[dim], dtype=bool)
        return np.flatnonzero(functools.reduce(operator.and_, (t.inside for t in tests), inside))

    def _tests_of_time(
        self, data: Labelled, sample_dims: Sequence[Hashable], axis: SampleAxis
    ) -> Iterator[_Test]:
        if axis.is_doubtful and (self.months or any(map(cf.names_time, self.labels))):
            raise axis.doubt()
        for name, wanted in self.labels.items():
            if _names_time(name, data, sample_dims):
                assert axis.time is not None
                yield _test_among(axis.time, axis.dates, name, wanted)._replace(wanted=None)
        if self.months:
            option = Option("months", ",".join(map(str, self.months)))
            if axis.time is None or axis.dates is None:
                why = " needs dates along the samples, and the data has none."
                raise ValueError(Message(option, why))
            yield _Test(option, axis.time, None, np.isin(axis.part("month"), self.months))


def _axis(data: Labelled, sample_dims: Sequence[Hashable], single: Mapping) -> SampleAxis:
    labels = data.coords.to_dataset()
    labels = labels.isel(single, missing_dims="ignore")
    dims = dict.fromkeys([*sample_dims, cf.find_time(data)])
    return SampleAxis.of(labels, [dim for dim in dims if dim in labels.dims], data)


def _has_leads(data: Labelled, axis: SampleAxis) -> bool:
    """Whether these are forecasts of several leads, of which the selection may yet take one."""
    leads = [coord for coord in data.coords.values() if coord.dims and cf.is_lead(coord)]
    return axis.forecast_start is not None and bool(leads)


def _names_time(name: str, data: Labelled, sample_dims: Sequence[Hashable]) -> bool:
    """Whether a name stands for the time of the samples, as "time" does whatever that is called."""
    if name != "time" and name not in data.coords:
        return False
    time = _axis(data, sample_dims, {}).time_name
    return time is not None and name in ("time", time)


def _find_coordinate(data: Labelled, name: str) -> xr.DataArray | None:
    if name == "level" and name not in data.coords:
        levels = (coord for coord in data.coords.values() if coord.dims and cf.is_vertical(coord))
        return next(levels, None)
    return geography.find_coordinate(data, name)


def _coordinate(data: Labelled, name: str) -> xr.DataArray:
    found = _find_coordinate(data, name)
    return geography.coordinate(data, name) if found is None else found


def _wanted(name: Hashable, given: Any) -> Wanted:
    """A label, a slice or a list of labels, as the text that the command would have."""
    if isinstance(given, slice) and given.step is None:
        first, last = (None if end is None else _text(end) for end in (given.start, given.stop))
        return first, last
    if not isinstance(given, slice | tuple) and given is not None:
        if np.ndim(given) == 0:
            return _text(given)
        if np.ndim(given) == 1 and len(given):
            return list(map(_text, given))
    raise ValueError(
        Message(
            Option("sel"),
            f" has {given!r} for {name!r}. Give one label, a list of labels, or a range as "
            "slice(first, last), without a step.",
        )
    )


def _text(label: Any) -> str:
    if isinstance(label, xr.DataArray | np.ndarray):
        label = np.asarray(label)[()]
    return str(label)


def _checked_months(months: Any) -> list[int]:
    numbers = np.ravel(list(months) if isinstance(months, set) else months)
    if numbers.dtype.kind not in "iu" or not np.isin(numbers, range(1, 13)).all():
        why = " must be numbers from 1 to 12, such as [12, 1, 2]."
        raise ValueError(Message(Option("months", months), why))
    return numbers.tolist()


def _option(name: str, wanted: Wanted) -> Option:
    if isinstance(wanted, tuple):
        return Option("sel", f"{name}={':'.join(end or '' for end in wanted)}")
    return Option("sel", f"{name}={wanted if isinstance(wanted, str) else ','.join(wanted)}")


def _test_of(coord: xr.DataArray, name: str, wanted: Wanted) -> _Test:
    return _test_among(coord, read_dates(coord.to_numpy(), coord.attrs), name, wanted)


def _test_among(coord: xr.DataArray, dates: Any, name: str, wanted: Wanted) -> _Test:
    option = _option(name, wanted)
    if isinstance(wanted, list):
        parts = tuple(_test_among(coord, dates, name, label) for label in wanted)
        inside = functools.reduce(operator.or_, (part.inside for part in parts))
        return _Test(option, coord, wanted, inside, parts)
    ends = (wanted, wanted) if isinstance(wanted, str) else wanted
    return _Test(option, coord, wanted, _between(coord, ends, dates))


def _in_order_asked(test: _Test, places: np.ndarray) -> np.ndarray:
    """The places of several labels, in the order in which those are listed."""
    first_label = np.argmax([part.inside[places] for part in test.parts], axis=0)
    return places[np.argsort(first_label, kind="stable")]


def _between(coord: xr.DataArray, ends: Range, dates: Any) -> np.ndarray:
    """Which labels lie between two ends, in C order. Ends of another type hold none."""
    first, last = ends
    if dates is None and coord.dtype.kind not in "iuf":
        text = coord.to_numpy().astype(str).ravel()
        return (text >= (first or "")) & (text <= last if last else True)
    try:
        if dates is None:
            return _between_numbers(coord, float(first or "-inf"), float(last or "inf")).ravel()
        if first and last:
            return dates.within(first, last) | dates.within(last, first)
        return dates.within(first, last)
    except ValueError:
        return np.zeros(coord.size, dtype=bool)


def _between_numbers(coord: xr.DataArray, first: float, last: float) -> np.ndarray:
    """Which numbers lie between two ends, in either order. Longitudes run east from the first."""
    values = (geography.in_degrees(coord) if geography.is_geographic(coord) else coord).to_numpy()
    if geography.is_longitude(coord) and np.isfinite([first, last]).all():
        width = 360 if last - first >= 360 else (last - first) % 360
        slack = _slack(values, 360)
        return (values - first + slack) % 360 <= width + 2 * slack
    slack = _slack(values, np.abs(values)) if coord.dtype.kind == "f" else 0
    return (values + slack >= min(first, last)) & (values - slack <= max(first, last))


def _slack(values: np.ndarray, magnitude: Any) -> Any:
    """How far outside a range a label may lie by rounding alone.

    On a fine axis, such as a scene's in metres from the equator, that is less than half a step.
    """
    rounding = _ROUNDING * magnitude
    if values.ndim != 1:
        return rounding
    steps = np.diff(np.unique(values[np.isfinite(values)]))
    return np.minimum(rounding, np.median(steps) / 4) if len(steps) else rounding


def _require_some(test: _Test) -> None:
    if test.inside.any():
        return
    dates = read_dates(test.coord.to_numpy(), test.coord.attrs)
    labels = xr.Variable("label", test.coord.to_numpy().ravel()).to_index()
    labels = (labels if dates is None else dates.index).dropna().unique().sort_values()
    has = ", ".join(map(str, labels)) if len(labels) <= 20 else f"{labels[0]} to {labels[-1]}"
    raise ValueError(Message(test.option, f" selects nothing: {test.coord.name!r} has {has}."))


def _single_labels(tests: list[_Test]) -> dict[Hashable, int]:
    """The place along each dimension of which exactly one label was asked for."""
    return {
        test.coord.dims[0]: int(test.inside.argmax())
        for test in tests
        if isinstance(test.wanted, str) and test.coord.ndim == 1 and test.inside.sum() == 1
    }


def _places_and_mask(
    tests: list[_Test], time_dim: Hashable | None, time: Hashable | None
) -> tuple[Indexers, xr.Variable | None]:
    """The lines that touch the selection and, if it is no box, its mask within them."""
    masks = []
    for test in tests:
        mask = test.mask
        if mask.ndim > 1 and time_dim in mask.dims and test.coord.name != time:
            mask = mask.any([time_dim])  # a grid that each time repeats
        masks.append(mask)
    places: Indexers = {}
    for mask in masks:
        if mask.ndim == 1:
            (dim,) = mask.dims
            found = np.flatnonzero(mask)
            places[dim] = np.intersect1d(places.get(dim, found), found)
    shape = None
    shapes = [mask for mask in masks if mask.ndim > 1]
    if shapes:
        shape = functools.reduce(operator.and_, shapes)
        for mask in masks:
            if set(mask.dims) <= set(shape.dims):
                shape = shape & mask
        for dim in shape.dims:
            places[dim] = np.flatnonzero(shape.any([d for d in shape.dims if d != dim]))
        shape = shape.isel({dim: places[dim] for dim in shape.dims})
    if not all(map(len, places.values())):
        raise ValueError(Message("The ranges of ", Option("sel"), " have nothing in common."))
    return places, shape


def _is_range_of_longitudes(test: _Test) -> bool:
    is_axis = geography.is_longitude(test.coord) and test.coord.dims == (test.coord.name,)
    return is_axis and isinstance(test.wanted, tuple) and all(test.wanted)


def _from_the_west(test: _Test, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The places of a region across the end of the axis, and labels that rise as was asked."""
    assert test.wanted is not None
    west = float(test.wanted[0] or 0) - 360 * _ROUNDING
    labels = test.coord.to_numpy()[places]
    labels = (labels - 360 * np.floor((labels - west) / 360)).astype(test.coord.dtype)
    labels, order = np.unique(labels, return_index=True)
    return places[order], labels


def _in_runs(data: Any, dim: Hashable, places: np.ndarray) -> Any:
    """These places, as slices that are put side by side. Dask would otherwise shuffle."""
    runs = np.split(places, 1 + np.flatnonzero(np.abs(np.diff(places)) != 1))
    options: Any = {"coords": "minimal", "compat": "override", "join": "exact"}
    if isinstance(data, xr.Dataset):
        options["data_vars"] = "minimal"
    return xr.concat([taken(data, {dim: run}) for run in runs], dim, **options)
