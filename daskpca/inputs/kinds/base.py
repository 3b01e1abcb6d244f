"""The base of the adapters, which turn a container into a matrix, and results into its kind."""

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
    """Scores that the user hands back, with what is needed to rebuild data from them."""

    values: Array
    """The scores, with the sample axes first and then the components."""
    components: np.ndarray
    """The position of each of these components among the model's, from 0."""
    shapes: Sequence[tuple[int, ...]]
    """The shape in which the features of each field are wanted."""
    wrap: Callable[[Sequence[Array]], Any]
    """A function that puts an array for each field into the user's kind of container."""
    samples: Callable[[], SampleAxis | None] = lambda: None
    """A function that returns the sample axis of the scores, if they have one."""


@dataclass(frozen=True, eq=False)
class Input(abc.ABC):
    """A container, read as a matrix. The defaults suit one whose rows are its samples."""

    layout: Layout
    matrix: Matrix
    places: Places
    maps_at_once: ClassVar[bool] = True
    """False if results come only from ``map``, a batch or a partition at a time."""

    # The way in

    @staticmethod
    @abc.abstractmethod
    def accepts(data: Any) -> bool:
        """Return whether this adapter reads such a container."""

    @classmethod
    @abc.abstractmethod
    def of(cls, data: Any, like: Layout | None = None) -> "Input":
        """Return the data with its rows as samples.

        Of a table, take only the columns of the model ``like``.
        """

    @classmethod
    def read(cls, data: Any, sample_dims: SampleDims = None, is_batch: bool = False) -> "Input":
        """Return the data to fit: all of it, or the first batch of a stream."""
        if sample_dims is not None:
            why = " names dimensions of xarray input, or axes. A table's samples are rows: leave "
            raise ValueError(Message(Option("sample_dims"), why, Option("sample_dims"), " out."))
        return cls.of(data)

    @classmethod
    def match(cls, data: Any, layout: Layout) -> tuple["Input", Order]:
        """Return new data for a model with this layout, and the order of its features.

        The data stays as it lies, because reordering its chunks would cost a shuffle. The caller
        reorders the model instead.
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
        """Refuse data whose labels say that it is another quantity than the model's."""
        return  # most containers have no such labels

    @classmethod
    @abc.abstractmethod
    def read_scores(cls, scores: Any, layout: Layout, k: int) -> Scores:
        """Return the user's scores, checked against a model of ``k`` components."""

    @classmethod
    def map(cls, function: Callable[[Any], Any], data: Any) -> Any:
        """Apply a function that makes one row from each row, at once or a batch at a time."""
        return function(data)

    @classmethod
    def held(cls, data: Any) -> Any:
        """Return the data in a form that serves a fit and its scores from one read.

        A lazy table is read and kept with the labels of its rows, if there is room.
        """
        return data

    @classmethod
    def labelled(cls, data: Any) -> Labelled | None:
        """Return the data in xarray, to be joined on its samples; None if it has no labels."""
        return None

    def areas(self, field: Field) -> xr.DataArray:
        """Return the areas of the cells of one field, in any units."""
        why = " needs a grid. Give xarray data with a latitude and a longitude."
        raise ValueError(Message(Option("weights", "area"), why))

    def with_known_rows(self) -> "Input":
        """Return this input with its number of samples and their labels known. It may read."""
        if self.matrix.n is not None:
            return self
        return dataclasses.replace(self, matrix=self.matrix.with_known_lengths())

    @property
    def index(self) -> pd.Index | None:
        """The labels of a table's rows."""
        return None

    @property
    def samples(self) -> SampleAxis | None:
        """The labels and times of the samples, if they are known without reading."""
        return None

    @property
    def columns(self) -> pd.Index | None:
        """The labels of a table's features."""
        return self.layout.columns

    @property
    def runs(self) -> np.ndarray | None:
        """The numbers of rows that follow each other in time, a run in each line.

        None if the samples are not times, and ``neighbours.UNKNOWN`` if their order is not known.
        """
        return None

    def explained(self, error: BadValueError, advice: str | None = None) -> ValueError:
        """Return the error for a bad value, with its place named by the user's labels."""
        explained = error.explained(self.places(error.row, error.column), advice)
        note = None if error.infinite else self.fill_note(error.column)
        return ValueError(Message(explained.args[0], " ", note)) if note else explained

    def fill_note(self, column: int) -> str | None:
        """Return a sentence on the stored value behind a column's gaps, if no attribute tells."""
        return None

    def require_no_fill_left(self, spreads: np.ndarray) -> None:
        """Refuse a fit whose features' spreads come from a fill value that arithmetic changed."""
        return  # only xarray computes on netCDF's fill without masking it

    # The way out. Values come with the matrix's sample axes first, lazy if it is.

    def scores(self, values: Array, attrs: dict) -> Any:
        """Return scores in the user's kind of container, with the labels of the samples."""
        return values

    def per_sample(self, values: Array, name: str, attrs: dict) -> Any:
        """Return one value for each sample in the user's kind of container."""
        return values

    def like(self, parts: Sequence[Array]) -> Any:
        """Return a container like the input, with these values for its fields."""
        return parts[0]

    @classmethod
    @abc.abstractmethod
    def to_xarray(cls, result: Any, name: str) -> xr.Dataset:
        """Return a result as a Dataset: scores if ``name`` is "scores", else values of features.

        Lazy data stays lazy.
        """

    @classmethod
    def to_pandas(cls, scores: Any) -> pd.DataFrame:
        """Return the scores in memory, indexed by the labels of their samples."""
        return pd.DataFrame(np.asarray(scores))

    @classmethod
    def to_tables(cls, scores: Any) -> Iterator[pd.DataFrame] | None:
        """Return the scores as one small table after another; None if they are not made so."""
        return None


def require_matrix(shape: tuple) -> None:
    """Refuse a shape that is not samples by at least one feature."""
    if len(shape) != 2 or shape[1] == 0:
        raise ValueError(
            f"Expected a 2D array of samples by features, got shape {shape}. Reshape your data, or "
            "give the axes of the samples, as in sample_dims=0. Open a file with daskpca.open."
        )


def all_components(count: int, k: int) -> np.ndarray:
    """Return the positions of all ``k`` components, which unlabelled scores must have."""
    if count != k:
        raise ValueError(
            f"The scores have {count} components, and the model has {k}. Use the model that "
            "made them, or truncate to get a model with fewer."
        )
    return np.arange(k)


def named_components(labels: pd.Index, known: Sequence) -> np.ndarray:
    """Return the position of each label among the model's components.

    Labelled scores may be of some of the components, in any order.
    """
    which = pd.Index(known).get_indexer(labels)
    if (which < 0).any() or labels.empty or not labels.is_unique:
        raise ValueError(
            f"The scores are of the components {listing(labels)}, and the model has "
            f"{listing(known)}. Give some of those, each once."
        )
    return which


def is_instance(data: Any, module: str, *names: str) -> bool:
    """Return whether the data is of one of the named classes of an optional library.

    The library is never imported here: if nobody has imported it, it has no instances.
    """
    library = sys.modules.get(module)
    return library is not None and isinstance(data, tuple(getattr(library, name) for name in names))
