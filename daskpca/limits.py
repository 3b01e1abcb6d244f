"""The most chunks, files and variables that an input may have.

Each of them costs time and memory before any value is read.
"""

MOST = {"chunks": 4_000_000, "files": 100_000, "variables": 10_000}

_CURES = {
    "chunks": "Store or open it in larger chunks, or select a part.",
    "files": "Join them into fewer files, or into a Zarr store.",
    "variables": "Choose fewer, or stack them along a dimension, as Dataset.to_dataarray does.",
}


def require_within_limit(count: int, what: str, who: str = "The input") -> None:
    """Refuse an input that has too many of ``what``, which is a key of ``MOST``."""
    if count > MOST[what]:
        raise ValueError(
            f"{who} has {count:,} {what}, and daskpca's limit is {MOST[what]:,}. {_CURES[what]}"
        )
