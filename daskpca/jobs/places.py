"""The paths and URLs of a job, and which of them may be written."""

from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from daskpca.credentials import StorageOptions
from daskpca.inputs.files.location import Location, locate
from daskpca.inputs.files.patterns import matches
from daskpca.store.outputs import Output


def checked_output(
    path: str,
    inputs: Iterable[str],
    overwrite: bool,
    options: StorageOptions,
    only_scores: bool = False,
) -> Output:
    """Return the output at a path, or refuse it now if it may not be written."""
    check_apart(path, inputs, options)
    output = Output(path, overwrite, options)
    output.check(only_scores)
    return output


def check_apart(
    output: str, inputs: Iterable[str], options: StorageOptions, role: str = "output"
) -> None:
    """Refuse an output whose writing would change one of the inputs."""
    target = locate(output, options)
    for path in inputs:
        for source in matches(path, options):
            relation = _relation(target, source)
            if relation is None:
                continue
            if role != "output":
                raise ValueError(f"The {role} {output} {relation} {path}. Give it its own path.")
            raise ValueError(
                f"The output {output} {relation} the input {path}. Choose another path: the last "
                "one on the command line is the one that is written."
            )


def is_same_place(first: str, second: str, options: StorageOptions) -> bool:
    return _relation(locate(first, options), locate(second, options)) == "is"


def _relation(target: Location, source: Location) -> str | None:
    """Return in words how the target overlaps the source; None if it does not."""
    target, source = target.uncached(), source.uncached()
    if _within(target, source):
        return "is" if _within(source, target) else "lies inside"
    return "holds" if _within(source, target) else None


def _within(inner: Location, outer: Location) -> bool:
    if inner.fs.protocol != outer.fs.protocol:
        return False
    if inner.url is None and Path(outer.root).exists():
        # Names alone do not tell, where the file system ignores case or a folder is mounted twice.
        lineage = (Path(inner.root), *Path(inner.root).parents)
        return any(path.exists() and path.samefile(outer.root) for path in lineage)
    return PurePosixPath(inner.root).is_relative_to(outer.root)
