"""Units as the CF conventions write them: compared and combined, and never converted.

UDUNITS and pint would read what files really say as something else: "mb" as millibarns, and
"degrees C" as degrees times coulombs. Both also take "kg kg-1" for "mol mol-1".
"""

import math
import re
from collections import Counter
from dataclasses import dataclass, field

# The names of each unit that has several, by its symbol.
_NAMES = {
    "m": "meter metre",
    "g": "gram gramme",
    "s": "second sec",
    "min": "minute",
    "h": "hour hr",
    "d": "day",
    "yr": "year",
    "Hz": "hertz",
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
# Each derived unit, as a factor and the powers of base units. Mass is in grams.
_DERIVED: dict[str, tuple[float, dict[str, int]]] = {
    "1": (1, {}),
    "%": (1e-2, {}),
    "psu": (1e-3, {}),
    "ppm": (1e-6, {}),
    "ppb": (1e-9, {}),
    "min": (60, {"s": 1}),
    "h": (3600, {"s": 1}),
    "d": (86400, {"s": 1}),
    "Hz": (1, {"s": -1}),
    "L": (1e-3, {"m": 3}),
    "N": (1e3, {"g": 1, "m": 1, "s": -2}),
    "J": (1e3, {"g": 1, "m": 2, "s": -2}),
    "W": (1e3, {"g": 1, "m": 2, "s": -3}),
    "Pa": (1e3, {"g": 1, "m": -1, "s": -2}),
    "mb": (1e5, {"g": 1, "m": -1, "s": -2}),
    "bar": (1e8, {"g": 1, "m": -1, "s": -2}),
}
_TEMPERATURES = {"K", "degC", "degF"}

_SUPERSCRIPTS = str.maketrans("⁻⁰¹²³⁴⁵⁶⁷⁸⁹", "-0123456789")
_NUMBER = r"(?:\d+\.\d+|\d+|(?<![\w)])\.\d+)(?:[eE][-+]?\d+)?"
_TOKEN = re.compile(
    r"(?P<divide>/|\bper\b)"
    r"|(?P<open>\()"
    rf"|(?:(?P<close>\))|(?P<number>{_NUMBER})|(?P<name>(?:[^\W\d]|[%°])+))"
    r"(?:\^?(?P<power>[-+]?\d{1,2})(?!\.?\d))?"
    r"|(?P<times>[\s.*·×])"
    r"|(?P<unknown>.)"
)


def same(first: str | None, second: str | None) -> bool:
    """Return whether two texts spell the same unit, or at least one of them is not stated."""
    if not first or not second or first.split() == second.split():
        return True
    one, other = _parse(first), _parse(second)
    return (
        one.powers == other.powers
        and one.ratios == other.ratios
        and math.isclose(one.factor, other.factor)
    )


def is_length(units: str) -> bool:
    return _parse(units).powers == {"m": 1}


def is_area(units: str) -> bool:
    return _parse(units).powers == {"m": 2}


def is_volume(units: str) -> bool:
    return _parse(units).powers == {"m": 3}


def is_pressure(units: str) -> bool:
    return _parse(units).powers == _parse("Pa").powers


def squared(units: str | None) -> str | None:
    """Return the units of a square, such as a variance; None if the units are unknown."""
    if units is None or units == "1":
        return units
    return f"{units}^2" if re.fullmatch("[A-Za-z_]+", units) else f"({units})^2"


def ratio(top: str | None, bottom: str | None) -> str | None:
    """Return the units of a quotient; None if either part's units are unknown."""
    if top is None or bottom is None:
        return None
    if bottom == "1":
        return top
    return "1" if same(top, bottom) else f"({top})/({bottom})"


def of_difference(units: str | None) -> dict[str, str]:
    """Return the attributes of a difference in these units; none if the units are unknown.

    A converter adds 273.15 to degrees Celsius unless they are marked as a difference (CF 3.1.2).
    """
    if units is None:
        return {}
    if _TEMPERATURES.intersection(_parse(units).powers):
        return {"units": units, "units_metadata": "temperature: difference"}
    return {"units": units}


@dataclass
class _Product:
    """A factor times powers of symbols, as they are written."""

    factor: float = 1.0
    powers: Counter[str] = field(default_factory=Counter)

    def multiply(self, other: "_Product", power: int) -> None:
        """Multiply this product in place by ``other`` raised to ``power``."""
        self.factor *= other.factor**power
        for symbol, own_power in other.powers.items():
            self.powers[symbol] += own_power * power


@dataclass(frozen=True)
class _Unit:
    """A factor times powers of base units. A word that is not known is a base unit of its own."""

    factor: float
    powers: dict[str, int]
    ratios: set[str]
    """Which of mass and amount cancel: "kg kg-1" and "mol mol-1" are not the same pure number."""


def _parse(units: str) -> _Unit:
    """Return the text in base units. Text that cannot be parsed is a base unit of its own."""
    written = _as_product(units)
    if written is None:
        return _Unit(1.0, {" ".join(units.split()): 1}, set())
    base = _Product(written.factor)
    for symbol, power in written.powers.items():
        factor, powers = _DERIVED.get(symbol, (1, {symbol: 1}))
        base.multiply(_Product(factor, Counter(powers)), power)
    return _Unit(
        base.factor,
        {symbol: power for symbol, power in base.powers.items() if power},
        {symbol for symbol in ("g", "mol") if written.powers.get(symbol) == 0},
    )


def _as_product(units: str) -> _Product | None:
    """Return the product that the text spells, or None if any of the text is not understood."""
    if "since" in units:
        return None
    product = _Product()
    sign = 1  # -1 just after a division
    enclosing: list[tuple[_Product, int]] = []  # the product and the sign before each open bracket
    for token in _TOKEN.finditer(_standard_spelling(units)):
        if token["unknown"] or (token["close"] and not enclosing):
            return None
        if token["times"]:
            continue
        if token["divide"]:
            sign = -1
            continue
        if token["open"]:
            enclosing.append((product, sign))
            product = _Product()
            sign = 1
            continue
        if token["close"]:
            term = product
            product, sign = enclosing.pop()
        elif token["number"]:
            term = _Product(float(token["number"]))
        else:
            term = _named(token["name"])
        try:
            product.multiply(term, sign * int(token["power"] or 1))
        except ArithmeticError:  # such as "1/0"
            return None
        sign = 1
    return None if enclosing else product


def _standard_spelling(units: str) -> str:
    """Return the text with "^" before the powers that need it, and a temperature as one word."""
    text = units.strip()
    if text == "k":
        return "K"
    text = re.sub(r"(?i)\b(deg(ree)?s?)[\s_]+(?=[ckf]\b|cel|kel|fah)", r"\1", text)
    text = re.sub("[⁻⁰¹²³⁴⁵⁶⁷⁸⁹]+", lambda found: "^" + found[0].translate(_SUPERSCRIPTS), text)
    text = re.sub(r"\s*(\*\*|\^)\s*", "^", text.replace("−", "-"))
    text = re.sub(r"\^[({]([-+]?\d+)[)}]", r"^\1", text)
    return re.sub(r"\b(W|J|N|kg)(?=m\^?-)", r"\1 ", text)  # as in Wm-2


def _named(word: str) -> _Product:
    """Return the unit that a word such as "hPa" or "millibars" names."""
    for prefix, factor in {"": 1.0, **_PREFIXES}.items():
        symbol = _symbol(word.removeprefix(prefix))
        if symbol and word.startswith(prefix):
            return _Product(factor, Counter([symbol]))
    return _Product(1.0, Counter([word]))


def _symbol(word: str) -> str | None:
    """Return the symbol of a unit without a prefix; None if the word is no such unit."""
    if word in _NAMES or word in _DERIVED:
        return word
    name = word.lower()
    if name not in _SYMBOLS and len(name) > 3:
        name = name.removesuffix("s")
    return _SYMBOLS.get(name)
