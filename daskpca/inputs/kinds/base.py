"""What an adapter does: a container to a matrix and a layout, and results back to its kind."""

import abc
import dataclasses
import sys
import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from daskpca.engine import Matrix
from daskpca.errors import BadValueError, Message, Option
from daskpca.inputs.coords import Labelled
from daskpca.inputs.layout import Field, Layout, Order
from daskpca.inputs.overlap import require_half
from daskpca.inputs.phrases import Places, listing
from daskpca.inputs.tables.columns import column_order
from daskpca.inputs.time.axis import SampleAxis
from daskpca.numerics.arrays import Array

SampleDims = Hashable | Iterable[Hashable] | None

# scikit-learn's own words, for the filters that users have for them.
_LACKS_NAMES = "X does not have valid feature names, but PCA was fitted with feature names"
_HAS_NAMES = "X has feature names, but PCA was fitted without feature names"


class Scores(NamedTuple):
    """Scores that the user hands back."""

    values: Array
    """The sample axes, then components."""
    components: np.ndarray
    """Which of the model's those are, from 0."""
    shapes: Sequence[tuple[int, ...]]
    """In which shapes the features are wanted."""
    wrap: Callable[[Sequence[Array]], Any]
    samples: Callable[[], SampleAxis | None] = lambda: None
    """Gives their sample axis."""


@dataclass(frozen=True, eq=False)
class Input(abc.ABC):
    """A container, read as a matrix. The defaults suit one whose rows are its samples."""

    layout: Layout
    matrix: Matrix
    places: Places
    maps_at_once: ClassVar[bool] = True
    """False if results come only from ``map``, part by part."""

    # The way in

    @staticmethod
    @abc.abstractmethod
    def accepts(data: Any) -> bool: ...

    @classmethod
    @abc.abstractmethod
    def of(cls, data: Any, like: Layout | None = None) -> "Input":
        """With its rows as the samples. Of a table, just the columns of the model ``like``."""

    @classmethod
    def read(cls, data: Any, sample_dims: SampleDims = None, is_batch: bool = False) -> "Input":
        """Data to fit: all of it, or the first batch of a stream."""
        if sample_dims is not None:
            why = " names dimensions of xarray input, or axes. A table's samples are rows: leave "
            raise ValueError(Message(Option("sample_dims"), why, Option("sample_dims"), " out."))
        return cls.of(data)

    @classmethod
    def match(cls, data: Any, layout: Layout) -> tuple["Input", Order]:
        """New data for a model with this layout.

        The data stays as it lies, as reordering its chunks would cost a shuffle: the model follows.
        """
        if layout.is_xarray:
            raise TypeError(
                "This model was fitted on xarray data, and matches new data by its labels, which a "
                f"{type(data).__name__} does not have. Pass a DataArray or a Dataset."
            )
        new = cls.of(data, layout)
        if new.columns is not None and layout.columns is not None:
            order = column_order(new.columns, layout.columns, layout.may_lack is not None)
            require_half(layout, order)
            return new, order
        if new.matrix.p != layout.size:
            raise ValueError(
                f"X has {new.matrix.p} features, but PCA is expecting {layout.size} features as "
                "input."
            )
        if layout.has_feature_names or new.layout.has_feature_names:
            warnings.warn(_LACKS_NAMES if layout.has_feature_names else _HAS_NAMES, stacklevel=2)
        return new, None

    @staticmethod
    def require_fitted_variable(data: Any, layout: Layout) -> None:
        """Refuse data that says of itself that it is another quantity than the model's."""
        return  # most containers say nothing of themselves

    @classmethod
    @abc.abstractmethod
    def read_scores(cls, scores: Any, layout: Layout, k: int) -> Scores: ...

    @classmethod
    def map(cls, function: Callable[[Any], Any], data: Any) -> Any:
        """A function that makes a row of each row, applied at once or part by part."""
        return function(data)

    @classmethod
    def held(cls, data: Any) -> Any:
        """For a fit and its scores: the data in a form whose rows keep their labels if kept."""
        return data

    @classmethod
    def labelled(cls, data: Any) -> Labelled | None:
        """The data in xarray, so that it can be joined on its samples; None if it has no labels."""
        return None

    def areas(self, field: Field) -> xr.DataArray:
        """Of the cells of one of its fields, in any units."""
        why = " needs a grid. Give xarray data with a latitude and a longitude."
        raise ValueError(Message(Option("weights", "area"), why))

    def with_known_rows(self) -> "Input":
        """One whose number of samples is known, and their labels. That may take a read."""
        known = self.matrix.n is not None
        return self if known else dataclasses.replace(self, matrix=self.matrix.with_known_lengths())

    @property
    def index(self) -> pd.Index | None:
        """The labels of a table's rows."""
        return None

    @property
    def samples(self) -> SampleAxis | None:
        """Which sample is which and when, if that is known without reading."""
        return None

    @property
    def columns(self) -> pd.Index | None:
        return self.layout.columns

    @property
    def runs(self) -> np.ndarray | None:
        """Rows that follow each other in time, a run in each line; None if they are not times."""
        return None

    def explained(self, error: BadValueError, advice: str | None = None) -> ValueError:
        explained = error.explained(self.places(error.row, error.column), advice)
        note = None if error.infinite else self.fill_note(error.column)
        return ValueError(Message(explained.args[0], " ", note)) if note else explained

    def fill_note(self, column: int) -> str | None:
        """Which stored value makes gaps in a column, if no attribute tells the user that."""
        return None

    def require_no_fill_left(self, spreads: np.ndarray) -> None:
        """Refuse a fit whose features' spreads come from a fill value that arithmetic changed."""
        return  # only xarray computes on netCDF's fill without masking it

    # The way out. Values come with the matrix's sample axes first, lazy if it is.

    def scores(self, values: Array, attrs: dict) -> Any:
        return values

    def per_sample(self, values: Array, name: str, attrs: dict) -> Any:
        return values

    def like(self, parts: Sequence[Array]) -> Any:
        """The input with other values."""
        return parts[0]

    @classmethod
    @abc.abstractmethod
    def to_xarray(cls, result: Any, name: str) -> xr.Dataset:
        """Scores, if ``name`` is "scores", or values of features. Lazy data stays lazy."""

    @classmethod
    def to_pandas(cls, scores: Any) -> pd.DataFrame:
        """Scores in memory, indexed by the labels of their samples."""
        return pd.DataFrame(np.asarray(scores))

    @classmethod
    def to_tables(cls, scores: Any) -> Iterator[pd.DataFrame] | None:
        """Scores as one small table after another, if they are made that way."""
        return None


def require_matrix(shape: tuple) -> None:
    if len(shape) != 2 or shape[1] == 0:
        raise ValueError(
            f"Expected a 2D array of samples by features, got shape {shape}. Reshape your data, or "
            "give the axes of the samples, as in sample_dims=0. Open a file with daskpca.open."
        )


def all_components(count: int, k: int) -> np.ndarray:
    if count != k:
        raise ValueError(
            f"The scores have {count} components, and the model has {k}. Use the model that "
            "made them, or truncate to get a model with fewer."
        )
    return np.arange(k)


def named_components(labels: pd.Index, known: Sequence) -> np.ndarray:
    """Labelled scores may be of some of the components, in any order."""
    which = pd.Index(known).get_indexer(labels)
    if (which < 0).any() or labels.empty or not labels.is_unique:
        raise ValueError(
            f"The scores are of the components {listing(labels)}, and the model has "
            f"{listing(known)}. Give some of those, each once."
        )
    return which


def is_instance(data: Any, module: str, *names: str) -> bool:
    """Of classes of an optional library. One that has not been imported has no instances."""
    library = sys.modules.get(module)
    return library is not None and isinstance(data, tuple(getattr(library, name) for name in names))
