"""Opens Parquet files and folders as one lazy table.

The footers of the files (``shards``) give one ``schema`` for all of them, and the ``row_numbers``.
"""

from daskpca.inputs.files.tables.parquet.table import open_parquet

__all__ = ["open_parquet"]
