"""PCA and EOF analysis of data larger than memory."""

import importlib.metadata
import importlib.util
import sys
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

__version__ = importlib.metadata.version("daskpca")


def _is_the_command() -> bool:
    """Whether this process was started as ``daskpca`` or as ``python -m daskpca``."""
    if sys.argv[:1] == ["-m"]:  # Python is still looking for the module, whose arguments follow
        return sys.orig_argv[-len(sys.argv)] == "daskpca"
    return bool(sys.argv) and PurePath(sys.argv[0]).stem == "daskpca"


# A program gets everything at once, so that xarray's objects have ``.pca``. That takes seconds,
# which the command must not spend on --help, so there each name is imported on first use.
if TYPE_CHECKING or not _is_the_command():
    from daskpca.public import *  # noqa: F403
    from daskpca.public import __all__ as __all__
else:

    def __getattr__(name: str) -> Any:
        if importlib.util.find_spec(f"daskpca.{name}") is not None:
            return importlib.import_module(f"daskpca.{name}")
        return getattr(importlib.import_module("daskpca.public"), name)
