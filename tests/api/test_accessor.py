"""``.pca`` on DataArrays and Datasets."""

import numpy as np
import pytest
from labelled import LAT, Reference, close, coslat, field

from daskpca import PCA


@pytest.mark.parametrize("as_dataset", [False, True])
def test_the_accessor_fits_scores_and_denoises(as_dataset):
    data = field().chunk(time=10)
    reference = Reference(data, 2, np.repeat(coslat(LAT), 6))
    pca = (data.to_dataset() if as_dataset else data).pca
    model = pca.fit(2, weights="coslat")
    scores, denoised = (
        pca.scores(2, weights="coslat"),
        pca.denoise(n_components=2, weights="coslat"),
    )
    assert isinstance(model, PCA)
    assert scores.chunks
    assert denoised.chunks
    close(model.explained_variance_, reference.variances)
    close(scores, reference.scores(data))
    close(denoised.sst if as_dataset else denoised, reference.denoised(data))
