"""The labels of a baseline: which group each sample belongs to, and how its time is counted."""

import dataclasses
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from daskpca.errors import Message, Option
from daskpca.inputs.time import times
from daskpca.model.baseline import Timing


@dataclass(frozen=True, eq=False)
class Grouping:
    by: tuple[str, ...]
    period: tuple | None
    detrend: bool
    keys: tuple[np.ndarray, ...] = ()
    """For each of ``by``, the label of every group."""
    time: Hashable | None = None
    """The name of the coordinate."""
    epoch: float = 0.0
    """The mean time of the fit, from which the trend is counted."""
    reckoning: str = ""

    @classmethod
    def of(cls, samples: xr.DataArray, parameters: Mapping[str, Any]) -> "Grouping":
        """For the samples of a fit."""
        by, period, detrend = (parameters[name] for name in ("anomalies", "base_period", "detrend"))
        own = cls(
            (by,) if isinstance(by, str) else tuple(by or ()), period and tuple(period), detrend
        )
        if (time := times.find_time(samples)) is not None:
            numbers, reckoning = times.as_numbers(time)
            epoch = float(numbers.mean()) if len(numbers) else 0.0
            own = dataclasses.replace(own, time=time.name, epoch=epoch, reckoning=reckoning)
        if not own.by:
            return own
        groups = own._labels(samples).unique().sort_values()
        keys = tuple(groups.get_level_values(i).to_numpy() for i in range(len(own.by)))
        return dataclasses.replace(own, keys=keys)

    @property
    def parameters(self) -> dict[str, Any]:
        by = self.by[0] if len(self.by) == 1 else self.by or None
        return {"anomalies": by, "base_period": self.period, "detrend": bool(self.detrend)}

    @property
    def n_groups(self) -> int:
        return len(self.keys[0]) if self.keys else 1

    def timing(self, samples: xr.DataArray | None) -> Timing:
        """For any data of the model."""
        samples = self.required(samples)
        time = self._times(samples) if self.detrend else np.zeros(samples.size)
        everywhere = np.ones(samples.size, dtype=bool)
        return Timing(self._groups(samples), time, everywhere, self.n_groups, bool(self.detrend))

    def timing_of_fit(self, samples: xr.DataArray) -> Timing:
        timing = self.timing(samples)
        if self.period is None:
            return timing
        time, option = self._time(samples), Option("base_period", self.period)
        try:
            in_base = _flat(samples, time, times.within(times.as_index(time), self.period))
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(Message(option, f" does not name two times: {error}")) from None
        if len(lacking := np.setdiff1d(timing.group, timing.group[in_base])):
            index = times.as_index(time)
            which = f" of {self._named([key[lacking[0]] for key in self.keys])}" * bool(
                in_base.any()
            )
            span = f". Give a period within the data's, which is {index.min()} to {index.max()}."
            raise ValueError(Message(option, f" holds no sample{which}", span))
        return timing._replace(in_base=in_base)

    @staticmethod
    def required(samples: xr.DataArray | None) -> xr.DataArray:
        if samples is None:
            raise ValueError(
                "Anomalies need the time of each sample, and this input has no labels that can be "
                "known without reading it. Give xarray data, or a table whose index is the time."
            )
        return samples

    def _groups(self, samples: xr.DataArray) -> np.ndarray:
        if not self.by:
            return np.zeros(samples.size, dtype=int)
        labels = self._labels(samples)
        groups = pd.MultiIndex.from_arrays(self.keys).get_indexer(labels)
        if (groups < 0).any():
            raise ValueError(
                f"The data has samples of {self._named(labels[(groups < 0).argmax()])}, a group "
                "that the fit never saw, so their baseline is unknown. Leave them out, or fit on "
                "data that covers them."
            )
        return groups

    def _named(self, key: Any) -> str:
        return ", ".join(f"{name} {label}" for name, label in zip(self.by, key, strict=True))

    def _labels(self, samples: xr.DataArray) -> pd.MultiIndex:
        return pd.MultiIndex.from_arrays([self._label(samples, name) for name in self.by])

    def _label(self, samples: xr.DataArray, name: str) -> np.ndarray:
        if name in samples.coords:
            return _flat(samples, samples[name], _whole(samples[name]).to_numpy())
        option = Option("anomalies", name)
        if not times.is_part(name):
            known = "month, dayofyear, season, hour" + "".join(f", {c}" for c in samples.coords)
            raise ValueError(Message(option, f" names no label of the samples. They have {known}."))
        time = self._time(samples)
        if not times.are_dates(dates := times.as_index(time)):
            why = f" needs dates, and {time.name!r} holds plain numbers. Decode them, or give the "
            raise ValueError(Message(option, why, f"samples a coordinate {name!r}."))
        return _flat(samples, time, times.part_of(dates, name))

    def _time(self, samples: xr.DataArray) -> xr.DataArray:
        if (time := times.find_time(samples, self.time)) is None:
            raise ValueError(
                "Anomalies need the time of each sample, and no coordinate along the samples "
                "holds one. Assign it."
            )
        return _whole(time)

    def _times(self, samples: xr.DataArray) -> np.ndarray:
        numbers, reckoning = times.as_numbers(time := self._time(samples))
        if reckoning != self.reckoning:
            raise ValueError(
                f"The data's time is in {reckoning}, and the model's trend in {self.reckoning}. "
                "Convert it, as with data.convert_calendar."
            )
        return _flat(samples, time, numbers - self.epoch)


def _whole(coord: xr.DataArray) -> xr.DataArray:
    if coord.isnull().any():
        raise ValueError(
            f"{coord.name!r} is missing for some samples. Leave those out, or fill it in."
        )
    return coord


def _flat(samples: xr.DataArray, coord: xr.DataArray, values: np.ndarray) -> np.ndarray:
    """A value for each row of the matrix, given one for each label of a coordinate."""
    places = xr.Variable(coord.dims, np.arange(coord.size).reshape(coord.shape))
    return np.ravel(values)[places.set_dims(dict(samples.sizes)).to_numpy().ravel()]
