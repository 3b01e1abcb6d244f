"""Units as the CF conventions write them: compared and combined, and never converted."""

import math
import re
from collections import Counter
from collections.abc import Mapping

# Each unit that has several names, by its symbol.
_NAMES = {
    "m": "meter metre",
    "g": "gram gramme",
    "s": "second sec",
    "min": "minute",
    "h": "hour hr",
    "d": "day",
    "yr": "year",
    "K": "kelvin degk degreek degreesk degreekelvin degreeskelvin °k",
    "degC": "degc °c celsius degreec degreesc degreecelsius degreescelsius",
    "degF": "degf °f fahrenheit degreef degreesf degreefahrenheit degreesfahrenheit",
    "degree": "degree deg °",
    "rad": "radian",
    "Pa": "pascal pa",
    "bar": "bar",
    "W": "watt",
    "J": "joule",
    "N": "newton",
    "mol": "mole",
    "L": "liter litre l",
    "%": "percent percentage",
    "psu": "psu",
    "1": "dimensionless unitless fraction",
}
_SYMBOLS = {name: symbol for symbol, names in _NAMES.items() for name in names.split()}
_PREFIXES = {
    **dict.fromkeys(["n", "nano"], 1e-9),
    **dict.fromkeys(["u", "µ", "μ", "micro"], 1e-6),
    **dict.fromkeys(["m", "milli"], 1e-3),
    **dict.fromkeys(["c", "centi"], 1e-2),
    **dict.fromkeys(["d", "deci"], 1e-1),
    **dict.fromkeys(["h", "hecto"], 1e2),
    **dict.fromkeys(["k", "kilo"], 1e3),
    **dict.fromkeys(["M", "mega"], 1e6),
}
_MULTIPLES: dict[str, tuple[float, dict[str, int]]] = {
    "1": (1, {}),
    "%": (1e-2, {}),
    "psu": (1e-3, {}),
    "ppm": (1e-6, {}),
    "bar": (1e5, {"N": 1, "m": -2}),
    "mb": (1e2, {"N": 1, "m": -2}),
    "L": (1e-3, {"m": 3}),
    "Pa": (1, {"N": 1, "m": -2}),
}
_FACTOR = re.compile(
    r"(?P<divide>/|\bper\b)|(?P<number>\d+\.?\d*(e[-+]?\d+)?)"
    r"|(?P<name>(?:[^\W\d]|[%°])+)(?P<power>[-+]?\d+)?|(?P<bracket>[()])"
)
_SUPERSCRIPTS = str.maketrans("⁻¹²³⁴", "-1234")
_TEMPERATURES = {"K", "degC", "degF"}


def same(first: str | None, second: str | None) -> bool:
    """False only if both are known, and are not spellings of the same."""
    if not first or not second or first == second:
        return True
    if "since" in first:
        return first.split() == second.split()
    (size, powers), (other_size, other_powers) = _parsed(first), _parsed(second)
    return powers == other_powers and math.isclose(size, other_size)


def is_length(units: str) -> bool:
    return _parsed(units)[1] == {"m": 1}


def is_area(units: str) -> bool:
    return _parsed(units)[1] == {"m": 2}


def is_pressure(units: str) -> bool:
    return _parsed(units)[1] == {"N": 1, "m": -2}


def squared(units: str | None) -> str | None:
    if units is None or units == "1":
        return units
    return f"{units}^2" if re.fullmatch("[A-Za-z_]+", units) else f"({units})^2"


def ratio(top: str | None, bottom: str | None) -> str | None:
    if top is None or bottom is None:
        return None
    if bottom == "1":
        return top
    return "1" if same(top, bottom) else f"({top})/({bottom})"


def of_difference(units: str | None) -> dict[str, str]:
    """The attributes of a departure in these units. Units that are not known are not guessed.

    A converter adds 273.15 to degrees Celsius unless they are marked as a difference (CF 3.1.2).
    """
    if units is None:
        return {}
    is_temperature = _TEMPERATURES & _parsed(units)[1].keys()
    return {"units": units} | (
        {"units_metadata": "temperature: difference"} if is_temperature else {}
    )


def _parsed(units: str) -> tuple[float, Mapping[str, int]]:
    """A factor and the power of each symbol. Words that are not known stand for themselves."""
    text = re.sub(r"(?i)\b(deg(ree)?s?)[\s_]+(?=[ckf]\b|cel|kel|fah)", r"\1", units.strip())
    text = re.sub(r"\*\*|\^", "", text.translate(_SUPERSCRIPTS))
    text = re.sub(r"\b(W|J|N|kg)(?=m-)", r"\1 ", text)  # as in Wm-2
    size, powers, signs, sign = 1.0, Counter[str](), [1], 1
    for factor in _FACTOR.finditer("K" if text == "k" else text):
        if factor["divide"]:
            sign = -1
            continue
        if factor["bracket"]:
            signs = [*signs, signs[-1] * sign] if factor["bracket"] == "(" else signs[:-1] or [1]
        else:
            power = signs[-1] * sign * int(factor["power"] or 1)
            multiple, symbols = _unit(factor["name"]) if factor["name"] else (factor["number"], {})
            size *= (float(multiple) or math.nan) ** power
            powers.update({symbol: own * power for symbol, own in symbols.items()})
        sign = 1
    # A ratio of masses and one of moles are both pure numbers, and not the same.
    return size, {
        symbol: power for symbol, power in powers.items() if power or symbol in ("g", "mol")
    }


def _unit(word: str) -> tuple[float, dict[str, int]]:
    for prefix, size in {"": 1.0, **_PREFIXES}.items():
        if word.startswith(prefix) and (symbol := _symbol(word.removeprefix(prefix))):
            multiple, symbols = _MULTIPLES.get(symbol, (1, {symbol: 1}))
            return size * multiple, symbols
    return 1, {word: 1}


def _symbol(word: str) -> str | None:
    if word in _NAMES or word in _MULTIPLES:
        return word
    name = word.lower()
    return _SYMBOLS.get(name) or (_SYMBOLS.get(name.removesuffix("s")) if len(name) > 3 else None)
