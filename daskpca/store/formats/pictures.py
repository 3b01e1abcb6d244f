"""Saves a figure as a picture file, with a seal in a comment that viewers pass over."""

import io
import re
import struct
import zlib
from pathlib import PurePosixPath
from typing import Any

from daskpca.inputs.files.location import Location
from daskpca.store import commit, refusals
from daskpca.store.formats.seals import LABEL

_SEAL = re.compile(LABEL + rb"(\d{10})")
_DPI = 120
# The comment goes before the last occurrence of these bytes. In any other format it goes last.
_ENDINGS = {"png": b"\0\0\0\0IEND", "pdf": b"startxref", "svg": b"</svg>"}
_WITHOUT_ROOM = ("raw", "rgba", "svgz")


def check(location: Location) -> None:
    """Refuse a path at which there is anything but a picture that is as daskpca drew it."""
    if location.exists() and not (location.is_file() and _is_sealed(location)):
        raise refusals.left_alone(location, refusals.NOT_OURS)


def write(location: Location, figure: Any) -> None:
    """Save a figure of Matplotlib's, in the format that the name's suffix gives."""
    drawn = io.BytesIO()
    figure.savefig(drawn, format=format_of(location), dpi=_DPI)
    with commit.file(location, lambda: check(location)) as path:
        path.write_bytes(_sealed(drawn.getvalue(), format_of(location)))


def format_of(location: Location) -> str:
    """Return Matplotlib's name for the format that the suffix gives, such as "png"."""
    return PurePosixPath(location.root).suffix[1:].lower()


def _sealed(picture: bytes, form: str) -> bytes:
    """Return the picture with a comment that holds its checksum, if its format has room."""
    if form in _WITHOUT_ROOM:
        return picture
    place = picture.rindex(_ENDINGS[form]) if form in _ENDINGS else len(picture)
    return picture[:place] + _seal_comment(zlib.crc32(picture), form) + picture[place:]


def _is_sealed(location: Location) -> bool:
    """Return whether the file has a seal that matches the rest of its content."""
    content = location.fs.cat_file(location.root)
    for digits in _SEAL.findall(content):
        picture = content.replace(_seal_comment(int(digits), format_of(location)), b"")
        if zlib.crc32(picture) == int(digits):
            return True
    return False


def _seal_comment(checksum: int, form: str) -> bytes:
    text = LABEL + b"%010d" % checksum
    if form == "png":
        chunk = b"tEXtComment\0" + text
        return struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
    if form == "svg":
        return b"<!-- " + text + b" -->\n"
    return b"% " + text + b"\n"
