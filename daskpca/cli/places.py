"""The paths and URLs on a command line, and which of them may be written."""

from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from numpy.lib import format as npy

from daskpca.credentials import StorageOptions
from daskpca.inputs.files.location import Location, locate
from daskpca.store.files import NPY
from daskpca.store.outputs import Output


def check_npy_is_scores(output: Output, k: int) -> None:
    """A .npy file has no mark of who wrote it, so only one of the shape of these scores counts."""
    location = output.location
    if output.format == NPY and location.is_file():
        with location.fs.open(location.root) as file:
            npy.read_magic(file)
            shape, *_ = npy.read_array_header_1_0(file)
        if shape[-1:] != (k,):
            raise FileExistsError(
                f"{location} already exists and is left alone: its shape, {shape}, is not that of "
                "this model's scores. Choose another path, or delete it."
            )


def check_apart(
    output: str, inputs: Iterable[str], options: StorageOptions, role: str = "output"
) -> None:
    """Refuse an output whose writing would change one of the inputs."""
    target = locate(output, options)
    for path in inputs:
        source = locate(path, options)
        inside, around = _within(target, source), _within(source, target)
        if inside or around:
            relation = "is" if inside and around else "lies inside" if inside else "holds"
            if role != "output":
                raise ValueError(f"The {role} {output} {relation} {path}. Give it its own path.")
            raise ValueError(
                f"The output {output} {relation} the input {path}. Choose another path: the "
                "last one on the command line is the one that is written."
            )


def _within(inner: Location, outer: Location) -> bool:
    if inner.fs.protocol != outer.fs.protocol:
        return False
    if inner.url is None and Path(outer.root).exists():
        # Names alone do not tell, where the file system ignores case or a folder is mounted twice.
        lineage = (Path(inner.root), *Path(inner.root).parents)
        return any(path.exists() and path.samefile(outer.root) for path in lineage)
    return PurePosixPath(inner.root).is_relative_to(outer.root)
