"""Finds variables in the groups of NetCDF files, by paths such as "ocean/sst"."""

from collections.abc import Hashable, Sequence

import xarray as xr

from daskpca.inputs import cf
from daskpca.inputs.files import datasets
from daskpca.inputs.files.fields import Opened
from daskpca.inputs.files.formats import Found


def with_subgroups(
    sources: list[Found],
    roots: list[xr.Dataset],
    wanted: Sequence[Hashable],
) -> tuple[Opened, list[Hashable]]:
    """Return the groups that hold the wanted variables, and the full names of those variables.

    Subgroups are opened only if the roots lack a wanted variable or, if none is named, any field.
    """
    opened = list(zip(sources, roots, strict=True))
    if wanted:
        at_root = {name for root in roots for name in root.data_vars}
        roots_suffice = at_root.issuperset(wanted)
    else:
        roots_suffice = any(map(_has_field, roots))
    if roots_suffice or any(source.kind != "NetCDF" for source in sources):
        return opened, list(wanted)
    for source in sources:
        opened += [(source, group) for group in _subgroups(source)]
    known = {name for _, group in opened for name in group.data_vars}
    names = [_full_name(name, known) for name in wanted]
    if not names or not known.issuperset(names):
        return opened, names
    return [(source, group) for source, group in opened if set(names) & set(group)], names


def _has_field(dataset: xr.Dataset) -> bool:
    """Return whether a Dataset has a data variable of more than one dimension."""
    return any(dataset[name].ndim > 1 for name in cf.features(cf.with_grid(dataset)))


def _subgroups(source: Found) -> list[xr.Dataset]:
    """Return the file's groups, with each variable that holds data named by its path."""
    renamed = []
    for path, group in datasets.open_subgroups(source).items():
        names = cf.features(cf.with_grid(group))
        renamed.append(group.rename({name: f"{path}/{name}" for name in names}))
    return renamed


def _full_name(name: Hashable, known: set[Hashable]) -> Hashable:
    """Return the path of a variable. A name that only one group has needs no path."""
    if name in known:
        return name
    relative = str(name).lstrip("/")
    found = [path for path in known if str(path).endswith(f"/{relative}")]
    return found[0] if len(found) == 1 and relative not in known else relative
