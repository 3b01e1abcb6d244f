"""From the user's containers and files to a matrix, and back with their labels."""

from daskpca.inputs.kinds import kind_of
from daskpca.inputs.kinds.base import Input
from daskpca.inputs.layout import Layout

__all__ = ["Input", "Layout", "kind_of"]
