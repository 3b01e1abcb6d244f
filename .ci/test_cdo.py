"""CDO reads what daskpca writes. This needs the cdo program on PATH."""

import re
import subprocess
from pathlib import Path

import iris_sample_data
import numpy as np
import pytest
import xarray as xr
from eofs.examples import example_data_path

DATA = Path(iris_sample_data.path)
SOURCES = {
    "sea temperatures": ([DATA / "ostia_monthly.nc"], "--anomalies month", "lonlat", "2006-04-16"),
    "one level": ([example_data_path("hgt_djf.nc")], "", "lonlat", "1948-01-15"),
    "360 days": ([DATA / "E1_north_america.nc"], "--detrend", "lonlat", "1860-06-01"),
    "curvilinear": (sorted(DATA.glob("NEMO/*.nc")), "--var tos", "curvilinear", None),
    "ensemble": (
        [DATA / "E1_north_america.nc", DATA / "A1B_north_america.nc"],
        "--concat-dim member",
        "lonlat",
        "1860-06-01",
    ),
}


def output(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(("sources", "options", "grid", "date"), SOURCES.values(), ids=SOURCES)
def test_cdo_lists_the_patterns_the_scores_and_the_dates(sources, options, grid, date, tmp_path):
    result = tmp_path / "eof.nc"
    output("daskpca", "fit", *sources, result, "-k", 2, *options.split())
    listed = output("cdo", "sinfon", result)
    assert {"patterns", "scores", "explained_variance_ratio"} <= set(re.findall(r"\w+", listed))
    assert grid in listed and (date is None or date in listed)
    largest = output("cdo", "-s", "outputf,%.10g", "-fldmax", "-selname,patterns", result)
    patterns = xr.load_dataset(result, decode_times=False)["patterns"]
    expected = patterns.max(patterns.dims[1:])
    np.testing.assert_allclose(np.array(largest.split(), float), expected, 1e-6)
