"""The paths and URLs on a command line, and which of them may be written."""

from collections.abc import Iterable
from pathlib import Path, PurePosixPath

import numpy as np

from daskpca.inputs.files.credentials import StorageOptions
from daskpca.inputs.files.location import Location, place
from daskpca.store.files import NPY
from daskpca.store.outputs import Output


def check_not_a_source(output: Output, n_features: int, k: int) -> None:
    """A .npy file has no mark of who wrote it. One as wide as the data may be a forgotten input."""
    location = output.location
    exists = output.format == NPY and location.url is None and location.is_file()
    if exists and np.prod(np.load(location.root, mmap_mode="r").shape[1:]) == n_features != k:
        raise FileExistsError(
            f"{location} has the shape of the model's data, and not of its scores, so it is "
            "left alone. The last path on the command line is the one that is written."
        )


def check_apart(output: str, inputs: Iterable[str], options: StorageOptions) -> None:
    """Refuse an output whose writing would change one of the inputs."""
    target = place(output, options)
    for path in inputs:
        source = place(path, options)
        inside, around = _within(target, source), _within(source, target)
        if inside or around:
            relation = "is" if inside and around else "lies inside" if inside else "holds"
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
