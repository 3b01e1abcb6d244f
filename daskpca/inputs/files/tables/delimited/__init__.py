"""Opens CSV and TSV files as one lazy table.

Text is split into ``records``. The first of them show a file's ``form``: its separator, its header
and what each column holds. Arrow splits the others into cells, which become ``numbers`` and
``labels``.
"""

from daskpca.inputs.files.tables.delimited.table import open_delimited

__all__ = ["open_delimited"]
