"""The paths and URLs on a command line, and which of them may be written."""

from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from daskpca import store
from daskpca.inputs.files.credentials import StorageOptions
from daskpca.inputs.files.location import Location, options_for, place


def check_output(
    output: str, inputs: Iterable[str], overwrite: bool, options: StorageOptions
) -> None:
    """Refuse an output that may not be written, before anything is read."""
    check_apart(output, inputs, options)
    store.check_target(output, overwrite=overwrite, storage_options=options_for(output, options))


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
