"""Turns the user's containers and files into a matrix, and gives results their labels back."""

from daskpca.inputs.kinds import kind_of
from daskpca.inputs.kinds.base import Input
from daskpca.inputs.layout import Layout

__all__ = ["Input", "Layout", "kind_of"]
