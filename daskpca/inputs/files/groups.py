"""The groups of NetCDF files. Their variables go by their paths, such as "ocean/sst"."""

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
    """The groups that hold the wanted variables, and their full names. The roots, if those do."""
    opened = list(zip(sources, roots, strict=True))
    at_root = {name for root in roots for name in root.data_vars}
    roots_suffice = at_root.issuperset(wanted) if wanted else any(map(_has_field, roots))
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
    return any(dataset[name].ndim > 1 for name in cf.features(cf.with_grid(dataset)))


def _subgroups(source: Found) -> list[xr.Dataset]:
    """The file's groups, with each variable that holds data named by its path."""
    renamed = []
    for path, group in datasets.open_subgroups(source).items():
        names = cf.features(cf.with_grid(group))
        renamed.append(group.rename({name: f"{path}/{name}" for name in names}))
    return renamed


def _full_name(name: Hashable, known: set[Hashable]) -> Hashable:
    """The path of a variable. One that only one group has can be given without it."""
    if name in known:
        return name
    relative = str(name).lstrip("/")
    found = [path for path in known if str(path).endswith(f"/{relative}")]
    return found[0] if len(found) == 1 and relative not in known else relative
