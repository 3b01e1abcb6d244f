"""Units are the same just where physics says so, however they are spelt."""

import pytest
from commands import in_an_empty_folder  # noqa: F401
from labelled import field

import daskpca
from daskpca.inputs import units

SAME = [
    ("m2 s-2", "J kg-1"),
    ("m**2 s**-2", "(m/s)^2"),
    ("(m s-1)2", "m².s⁻²"),
    ("W m-2", "J m-2 s-1"),
    ("Wm-2", "kg/s3"),
    ("W m^{-2}", "W m^(-2)"),
    ("N m-2", "kg m-1 s-2"),
    ("W kg-1", "m2 s-3"),
    (".001 K", "mK"),
    ("1E-3 K", "0.001 kelvin"),
    ("10^-3 K", "K/1000"),
    ("10**3 m", "km"),
    ("10³ m", "km"),
    ("10-6 s-1", "1e-6 Hz"),
    ("m.s-1", "3.6 km/h"),
    ("m2.s-1", "m2/s"),
    ("kg/m2/s", "kg/(m2 s)"),
    ("g/kg", "1e-3 kg kg-1"),
    ("(0 - 1)", "(0  -  1)"),
    ("days since 2000-01-01", "days since  2000-01-01"),
]
DIFFERENT = [
    ("K", ".001 K"),
    ("1 K", ".1 K"),
    ("K", "-K"),
    ("K", "0,001 K"),
    ("K", "K @ 273.15"),
    ("K", "degC"),
    ("10^3 m", "103 m"),
    ("10^-3 m", "30 m"),
    ("(m/s)^2", "2 m/s"),
    ("m^0.5", "5"),
    ("W m-2", "J m-2"),
    ("kg kg-1 s-1", "mol mol-1 s-1"),
    ("m3 m-3", "kg kg-1"),
    ("mPa", "MPa"),
    ("(m", "m"),
    ("m)", "m"),
    ("1/0", "1"),
    ("days", "days since 2000-01-01"),
    ("days since 2000-01-02", "days since 2000-02-01"),
]


@pytest.mark.parametrize(("first", "second"), SAME)
def test_spellings_of_one_unit(first, second):
    assert units.same(first, second) and units.same(second, first)


@pytest.mark.parametrize(("first", "second"), DIFFERENT)
def test_different_units(first, second):
    assert not units.same(first, second) and not units.same(second, first)


def opened_in_halves(first, second):
    field(units=first)[:12].to_netcdf("a.nc")
    field(units=second)[12:].to_netcdf("b.nc")
    return daskpca.open("a.nc", "b.nc")


def test_files_in_spellings_of_one_unit_are_joined():
    assert opened_in_halves("m2 s-2", "J kg-1").sizes["time"] == 24


def test_files_in_multiples_of_one_unit_are_refused():
    with pytest.raises(ValueError, match=r"units 'K' in .* and '\.001 K' in"):
        opened_in_halves("K", ".001 K")
