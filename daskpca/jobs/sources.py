"""The files that a job reads, and how they are opened."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from daskpca.inputs.files import Opening, open_sources
from daskpca.inputs.files.selection import Selection


@dataclass(frozen=True, repr=False)  # the storage options may hold credentials
class Sources:
    """Some paths, URLs or patterns. Each other field is that parameter of ``daskpca.open``.

    The ``storage_options`` serve every URL of a job, those of its outputs too.
    """

    paths: Sequence[str]
    variables: Sequence[Hashable] = ()
    sample_dims: Sequence[Hashable] = ()
    sel: Mapping[Hashable, Any] | None = None
    months: Sequence[int] | None = None
    concat_dim: Hashable | None = None
    keep: Sequence[str] = ()
    csv_options: Mapping[str, Any] | None = None
    layer: str | None = None
    valid_range: Literal["mask", "ignore"] | None = None
    storage_options: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        if isinstance(self.paths, str):
            raise TypeError("The paths of Sources are a list. Put a single one in brackets.")


def opened(sources: Sources, allow_nameless: bool = False, may_lack: bool = False) -> Any:
    """Return the sources as lazy data. The two flags are those of ``open_sources``."""
    how = Opening(
        variables=sources.variables,
        sample_dims=sources.sample_dims,
        storage_options=sources.storage_options,
        valid_range=sources.valid_range,
        concat_dim=sources.concat_dim,
        keep=sources.keep,
        csv_options=sources.csv_options,
        layer=sources.layer,
        may_lack=may_lack,
    )
    selection = Selection.of(sources.sel, sources.months)
    return open_sources(sources.paths, how, allow_nameless, selection)
