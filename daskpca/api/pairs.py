"""Parameters that apply to both fields, or come as a pair."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

from daskpca.errors import Message, Option

EACH = (
    "center",
    "standardize",
    "whiten",
    "weights",
    "sample_dims",
    "anomalies",
    "base_period",
    "detrend",
    "missing",
)
"""The parameters that may differ between the two fields."""
_OF_THE_YEAR = {"month", "dayofyear", "season", "harmonics"}


def for_each(parameters: Mapping[str, Any], fields: Sequence[Any]) -> list[dict[str, Any]]:
    """Return the parameters of the first field, and those of the second."""
    pairs = {name: as_pair(name, parameters[name], fields) for name in EACH}
    return [{name: pair[side] for name, pair in pairs.items()} for side in (0, 1)]


def as_pair(name: str, value: Any, fields: Sequence[Any] = ()) -> Sequence[Any]:
    """Return a parameter's value for each field, whether one value or two were given."""
    is_two = isinstance(value, list | tuple) and len(value) == 2
    return value if is_two and not _is_one_value(name, value, fields) else (value, value)


def as_one(first: Any, second: Any) -> Any:
    """Return one value if both fields have the same, and otherwise the pair."""
    are_plain = all(isinstance(value, str | bool | tuple | None) for value in (first, second))
    if are_plain and first == second and not isinstance(first, tuple):
        return first
    return first, second


def _is_one_value(name: str, two: Sequence[Any], fields: Sequence[Any]) -> bool:
    """Return whether two items are a single value of one of PCA's parameters."""
    if any(isinstance(item, list | tuple) for item in two):
        return False
    if name == "anomalies" and None not in two and len({*two}) > 1 and not {*two} <= _OF_THE_YEAR:
        template = (
            "{} can be read in two ways. Give {} for both in each field, or {} for one in each."
        )
        both_in_each = Option(name, (tuple(two), tuple(two)))
        one_in_each = Option(name, ((two[0],), (two[1],)))
        raise ValueError(Message.filled(template, Option(name, two), both_in_each, one_in_each))
    if name == "sample_dims":
        dims = getattr(fields[0], "dims", two)
        return None not in two and two[0] != two[1] and all(item in dims for item in two)
    if name == "weights":
        return all(isinstance(weight, Real) for weight in two)
    return name == "base_period"
