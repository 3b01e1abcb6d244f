"""The version of the store format, which a result and a pickle both carry."""

FORMAT = 3
FORMAT_ATTRIBUTE = "daskpca_format"


def require_known_format(location: object, version: int) -> None:
    """Refuse a result whose format is newer than this version of daskpca can read."""
    if version > FORMAT:
        raise ValueError(
            f"{location} has the newer store format {version}, and this version of daskpca reads "
            f"up to format {FORMAT}. Upgrade daskpca."
        )
