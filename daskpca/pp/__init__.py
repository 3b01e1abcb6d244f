"""Steps of scanpy's workflow, under the names that ``scanpy.pp`` has for them."""

from daskpca.pp.step import pca

__all__ = ["pca"]
