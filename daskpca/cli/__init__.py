"""The ``daskpca`` command."""

from daskpca.cli.commands import main

__all__ = ["main"]
