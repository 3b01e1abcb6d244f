"""The groups of NetCDF files. Their variables go by their paths, such as "ocean/sst"."""

from collections.abc import Hashable, Sequence

import xarray as xr

from daskpca.inputs import cf
from daskpca.inputs.files import formats
from daskpca.inputs.files.fields import Opened
from daskpca.inputs.files.location import Location


def with_subgroups(
    sources: list[Location],
    kinds: list[formats.Format],
    roots: list[xr.Dataset],
    wanted: Sequence[Hashable],
) -> tuple[Opened, list[Hashable]]:
    """The groups that hold what is wanted, and its full names. The roots, if those will do."""
    opened = list(zip(sources, roots, strict=True))
    at_root = {name for root in roots for name in root.data_vars}
    has_field = any(
        root[name].ndim > 1 for root in roots for name in cf.features(cf.with_grid(root))
    )
    if set(kinds) != {"NetCDF"} or (at_root.issuperset(wanted) if wanted else has_field):
        return opened, list(wanted)
    below = [
        (
            source,
            group.rename({name: f"{path}/{name}" for name in cf.features(cf.with_grid(group))}),
        )
        for source in sources
        for path, group in formats.subgroups(source, cftime=False).items()
    ]
    paths = {name for _, group in below for name in group.data_vars}
    names = [
        name if name in at_root else _full_name(str(name).lstrip("/"), paths) for name in wanted
    ]
    if not (below and names and at_root.union(paths).issuperset(names)):
        return opened + below, names
    return [(source, group) for source, group in opened + below if set(names) & set(group)], names


def _full_name(name: str, paths: set[Hashable]) -> Hashable:
    """A variable that only one group has needs no path."""
    found = [path for path in paths if str(path).endswith(f"/{name}")]
    return found[0] if len(found) == 1 and name not in paths else name
