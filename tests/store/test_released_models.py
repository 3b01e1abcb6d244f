"""Models that version 0.2.0 stored, in store format 2, give the scores that they gave."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from commands import in_an_empty_folder, refusal, run  # noqa: F401
from labelled import Reference, close
from stamped import forecasts, less_means, means, saved, values

from daskpca import MCA, PCA

DATA = Path(__file__).parents[1] / "data"
MONTHLY = {"anomalies": "month", "base_period": ("2001", "2002"), "detrend": True}

# Each model was fitted on the first 48 samples of its data. Its scores are of all of them.
MODELS = {
    "centred": (PCA(2, **MONTHLY), [means("middle", 60)]),
    "ends": (PCA(2, **MONTHLY), [means("end", 60)]),
    "hours": (PCA(2, anomalies="hour", whiten=True), [means("end", 60, "6h")]),
    "forecasts": (PCA(2, **MONTHLY), [forecasts(n=60).isel(step=0)]),
    "pair": (MCA(2, **MONTHLY), [means("end", 60), means("end", 60, seed=1)]),
}


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    shutil.unpack_archive(DATA / "models-0.2.tar.xz", folder, filter="data")
    return folder


def loaded(kind, path):
    if path.suffix == ".pickle":
        return pickle.loads(path.read_bytes())
    return kind.from_zarr(path) if path.suffix == ".zarr" else kind.from_netcdf(path)


@pytest.mark.parametrize("suffix", ["zarr", "nc", "pickle"])
@pytest.mark.parametrize("name", MODELS)
def test_a_released_model_gives_its_scores_also_once_it_is_saved_again(released, name, suffix):
    blank, data = MODELS[name]
    model = loaded(type(blank), released / f"{name}.{suffix}")
    for copy in (model, pickle.loads(pickle.dumps(model))):
        close(copy.transform(*data), np.load(released / f"{name}.npy"), 1e-12)


def test_a_released_model_of_end_stamps_rebuilds_its_data(released):
    model, data = PCA.from_zarr(released / "ends.zarr"), means("end", 60)
    stored = xr.open_zarr(released / "ends.zarr").scores
    close(model.inverse_transform(stored).ts, np.load(released / "ends-denoised.npy")[:48])
    close(model.inverse_transform(model.transform(data)).ts, model.denoise(data).ts)


def test_its_stored_scores_are_mapped_on_the_same_stamps_and_not_guessed_at_on_others(released):
    saved(means("end", seed=1), "same.nc")
    run(f"map {released}/ends.nc same.nc maps.nc")
    assert np.isfinite(xr.load_dataset("maps.nc").correlation).all()
    saved(means("end", 72, start="1999-01-01", seed=1), "longer.nc")
    assert "two ways" in refusal(f"map {released}/ends.nc longer.nc other.nc")


def test_format_3_loads_with_what_it_knows_of_its_samples(tmp_path):
    shutil.unpack_archive(DATA / "format3.zarr.tar.xz", tmp_path, filter="data")
    model, months = PCA.from_zarr("format3.zarr"), np.arange(48) % 12
    anomalies = less_means(values(48), months, np.arange(48) < 24)
    reference = Reference(anomalies, 2)
    close(model.transform(means("start")), anomalies @ reference.axes.T)
    close(
        model.inverse_transform(xr.open_zarr("format3.zarr").scores).ts,
        model.denoise(means("end")).ts,
    )
    assert "each month over 2000 to 2001" in str(model)
    with pytest.raises(ValueError, match="would jump"):
        model.transform(means("start", freq="D"))
