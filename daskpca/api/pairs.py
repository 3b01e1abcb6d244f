"""Parameters that apply to both fields, or come as a pair."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

from daskpca.errors import Message, Option

EACH = (
    *("center", "standardize", "whiten", "weights", "sample_dims"),
    *("anomalies", "base_period", "detrend", "missing"),
)
_OF_THE_YEAR = {"month", "dayofyear", "season", "harmonics"}


def for_each(parameters: Mapping[str, Any], fields: Sequence[Any]) -> list[dict[str, Any]]:
    pairs = {name: as_pair(name, parameters[name], fields) for name in EACH}
    return [{name: pair[side] for name, pair in pairs.items()} for side in (0, 1)]


def as_pair(name: str, value: Any, fields: Sequence[Any] = ()) -> Sequence[Any]:
    is_two = isinstance(value, list | tuple) and len(value) == 2
    return value if is_two and not _is_one_value(name, value, fields) else (value, value)


def as_one(first: Any, second: Any) -> Any:
    """Undoes ``as_pair``."""
    are_plain = all(isinstance(value, str | bool | tuple | None) for value in (first, second))
    return (
        first if are_plain and first == second and not isinstance(first, tuple) else (first, second)
    )


def _is_one_value(name: str, two: Sequence[Any], fields: Sequence[Any]) -> bool:
    """Whether two items are a single value of one of PCA's parameters."""
    if any(isinstance(item, list | tuple) for item in two):
        return False
    if name == "anomalies" and None not in two and len({*two}) > 1 and not {*two} <= _OF_THE_YEAR:
        template = (
            "{} can be read in two ways. Give {} for both in each field, or {} for one in each."
        )
        ways = (tuple(two),) * 2, tuple((item,) for item in two)
        raise ValueError(Message.filled(template, *(Option(name, way) for way in (two, *ways))))
    if name == "sample_dims":
        dims = getattr(fields[0], "dims", two)
        return None not in two and two[0] != two[1] and all(item in dims for item in two)
    return name == "base_period" or (name == "weights" and all(isinstance(w, Real) for w in two))
