"""with_baseline keeps the components, and takes the means of other data or none."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from commands import fitted, in_an_empty_folder, refusal, run  # noqa: F401
from numpy.testing import assert_allclose, assert_array_equal
from references import counted, planted, reads_of_each

from daskpca import MCA, PCA
from daskpca.engine.sources import ZarrSource


def field(seed, start="2000"):
    time = pd.date_range(start, periods=60, freq="MS")
    cycle = np.random.default_rng(seed).normal(0, 5, (12, 12))[time.month - 1]
    values = planted(60, 12, seed=seed, dtype=np.float64) + cycle
    coords = {"time": time, "lat": [0.0, 10, 20], "lon": [0.0, 10, 20, 30]}
    return xr.DataArray(values.reshape(60, 3, 4), coords, name="sst")


def anomalies(data):
    months = data.groupby("time.month")
    return (months - months.mean()).drop_vars("month")


def projected(data, model):
    return data.data.reshape(len(data), -1) @ model.components_.T


OBSERVED, RUN = field(0), field(1, "2050")
MODEL = PCA(3, anomalies="month").fit(OBSERVED)


@pytest.mark.parametrize("chunks", [(7, 3, 4), (60, 1, 1)])
def test_a_run_loses_its_own_seasons_from_one_read(chunks, set_thresholds):
    set_thresholds(most_strip_bytes=1000)  # so that rows of the second would take several reads
    flipped = RUN.isel(lat=slice(None, None, -1))
    lazy, reads = counted(flipped.data, chunks)
    own = MODEL.with_baseline(flipped.copy(data=lazy))
    assert reads_of_each(lazy, reads) == 1
    assert_array_equal(own.components_, MODEL.components_)
    assert_allclose(own.transform(RUN), projected(anomalies(RUN), MODEL), atol=1e-9)
    assert_allclose(MODEL.transform(OBSERVED), projected(anomalies(OBSERVED), MODEL), atol=1e-9)


def test_a_model_without_anomalies_takes_the_means():
    X, Y = planted(50, 6, dtype=np.float64), planted(30, 6, seed=1, dtype=np.float64)
    model = PCA(2, standardize=True).fit(X)
    own = model.with_baseline(Y)
    assert_allclose(own.mean_, Y.mean(axis=0))
    assert_allclose(own.transform(Y), (Y - Y.mean(axis=0)) / model.scale_ @ model.components_.T)
    with pytest.raises(ValueError, match="no summary"):
        own.partial_fit(Y)


def test_ready_made_anomalies_need_no_dates():
    based = PCA(3, anomalies="month", base_period=("2000", "2002"), detrend=True).fit(OBSERVED)
    based.with_baseline(None).to_zarr("model.zarr")
    model, ready = PCA.from_zarr("model.zarr"), anomalies(RUN).drop_vars("time") + 1
    scores = model.transform(ready)
    assert_allclose(scores, projected(ready, model))
    assert_allclose(model.denoise(ready).data.reshape(60, -1), scores.data @ model.components_)
    assert not model.to_affine()[1].any()
    assert "nothing is subtracted" in model.summary()


def test_the_base_period_can_be_changed_first():
    model = PCA(3, anomalies="month", base_period=("2000", "2002")).fit(OBSERVED)
    with pytest.raises(ValueError, match=r"no sample in the model's base_period.*set_params"):
        model.with_baseline(RUN)
    own = model.set_params(base_period=("2051", "2053")).with_baseline(RUN)
    expected = RUN.groupby("time.month") - RUN[12:48].groupby("time.month").mean()
    assert_allclose(own.transform(RUN), projected(expected, model), atol=1e-9)


def test_refusals():
    with pytest.raises(ValueError, match=r"12 sample.*would be their own baseline"):
        MODEL.with_baseline(RUN[:12])
    with pytest.raises(ValueError, match=r"has a gap .* lat=20\.0"):
        MODEL.with_baseline(RUN.where(RUN.lat < 20))


def test_features_that_are_lacking_stay_gaps():
    model, south = PCA(3, anomalies="month", missing="mean").fit(OBSERVED), RUN[:, :2]
    expected = projected(anomalies(RUN).where(RUN.lat < 20, 0), model)
    model.with_baseline(south).to_zarr("model.zarr")
    assert_allclose(PCA.from_zarr("model.zarr").transform(south), expected, atol=1e-9)


def test_two_fields():
    model = MCA(2, anomalies="month").fit(OBSERVED, field(2))
    model.with_baseline(RUN, None).to_zarr("model.zarr")
    x, y = MCA.from_zarr("model.zarr").transform(RUN, anomalies(RUN))
    flat = anomalies(RUN).data.reshape(60, -1)
    assert_allclose(x, flat @ model.x_components_.T, atol=1e-9)
    assert_allclose(y, flat @ model.y_components_.T, atol=1e-9)


def test_the_command_reads_a_run_once(monkeypatch):
    MODEL.to_zarr("model.zarr")
    RUN.chunk(time=10).to_zarr("run.zarr", consolidated=False)
    reads, take = Counter(), ZarrSource.take

    def counting(source, places):
        reads.update(places[0] if source.ndim == 3 else ())
        return take(source, places)

    monkeypatch.setattr(ZarrSource, "take", counting)
    run("transform model.zarr run.zarr own.nc --baseline own")
    assert reads == Counter(range(60))
    assert_allclose(xr.load_dataarray("own.nc"), projected(anomalies(RUN), MODEL), atol=1e-9)
    run("transform model.zarr run.zarr smooth.nc --baseline own --denoise")
    assert_allclose(xr.load_dataarray("smooth.nc"), MODEL.with_baseline(RUN).denoise(RUN))


def test_the_command_never_mixes_baselines():
    MODEL.to_zarr("model.zarr")
    anomalies(RUN).to_netcdf("ready.nc")
    run("transform model.zarr ready.nc index.csv --baseline none --sel time=:2051")
    assert "other options" in refusal("transform model.zarr ready.nc index.csv --append")
    line = "transform model.zarr ready.nc index.csv --append --baseline"
    assert "nothing can be appended" in refusal(f"{line} own", status=2)
    run(f"{line} none")
    assert_allclose(pd.read_csv("index.csv", index_col=0), projected(anomalies(RUN), MODEL))
