"""Writing, loading and printing, for models of one field and of two."""

import abc
import os
from collections.abc import Callable, Mapping
from typing import Any, Self

import xarray as xr
from sklearn.base import BaseEstimator
from zarr.abc.store import Store

from daskpca.credentials import guarded
from daskpca.engine.machine import despite_lost_operands
from daskpca.store import results
from daskpca.store.outputs import NETCDF, ZARR, Output
from daskpca.store.schema import Groups


def zarr_output(
    store: str | os.PathLike | Store,
    overwrite: bool,
    storage_options: Mapping[str, Any] | None,
    group: str | None,
) -> Output:
    """Return the output for a Zarr store. A name of another format is refused."""
    output = Output(store, overwrite, storage_options, group=group)
    if output.format != ZARR:
        raise ValueError(
            f"{output.location} is named as a {output.format} file, and this writes a Zarr "
            "store. End the name in .zarr, or use to_netcdf."
        )
    return output


def netcdf_output(path: str | os.PathLike, overwrite: bool) -> Output:
    """Return the output for a NetCDF file. A name of another format is refused."""
    output = Output(path, overwrite)
    if output.format != NETCDF:
        raise ValueError(f"{output.location} is not named as a NetCDF file. End it in .nc.")
    return output


class Saved(BaseEstimator, abc.ABC):
    """The base of every estimator: how it is saved, loaded and printed."""

    @abc.abstractmethod
    def summary(self) -> str: ...

    @abc.abstractmethod
    def _to_dataset(self, scores: Any) -> xr.Dataset:
        """Return the root of the result, with these scores if there are any."""

    @abc.abstractmethod
    def _to_groups(self) -> Groups:
        """Return the subgroups of the result, which hold the rest of the model's state."""

    @classmethod
    @abc.abstractmethod
    def _restored(cls, root: xr.Dataset, groups: Groups) -> Self:
        """Return the model that a result holds."""

    @classmethod
    def from_netcdf(cls, path: str | os.PathLike) -> Self:
        """Load a model that ``to_netcdf`` saved.

        Parameters
        ----------
        path : path
            The NetCDF file.

        Returns
        -------
        model
        """
        with results.reading_netcdf(path) as contents:
            return cls._restored(*contents)

    @classmethod
    def from_zarr(
        cls,
        store: str | os.PathLike | Store,
        *,
        group: str | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> Self:
        """Load a model that ``to_zarr`` saved.

        Parameters
        ----------
        store : path, URL or Zarr store object
            Where it was saved.
        group : str, optional
            The path of the model within the store.
        storage_options : mapping, optional
            fsspec's options for a URL.

        Returns
        -------
        model
            It does everything that the saved one did, and no longer needs the store.
        """
        with results.reading_zarr(store, storage_options, group) as contents:
            return cls._restored(*contents)

    def __setattr__(self, name: str, value: Any) -> None:
        """Set an attribute, hiding a checkpoint's credentials from the ``repr`` and the pickle."""
        super().__setattr__(name, guarded(value) if name == "checkpoint" else value)

    def __str__(self) -> str:
        try:
            return self.summary()
        except ValueError:  # not fitted, or a stream that cannot be decomposed yet
            return repr(self)

    def _save(self, output: Output, scores: Callable[[], Any]) -> None:
        """Write the model and its scores. They are made anew if a lost worker has spoiled them."""
        groups = self._to_groups()
        output = output._replace(progress=getattr(self, "progress", None))
        output.check()
        despite_lost_operands(lambda: output.write(self._to_dataset(scores()), groups))
