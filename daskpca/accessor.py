"""``.pca`` on DataArrays and Datasets."""

from typing import Any

import xarray as xr

from daskpca.estimator import PCA
from daskpca.request import ComponentCount


@xr.register_dataarray_accessor("pca")
@xr.register_dataset_accessor("pca")
class PCAAccessor:
    """Each method takes the parameters of :class:`daskpca.PCA`."""

    def __init__(self, data: xr.DataArray | xr.Dataset) -> None:
        self._data = data

    def fit(self, n_components: ComponentCount = None, **parameters: Any) -> PCA:
        """The model of this data."""
        return PCA(n_components, **parameters).fit(self._data)

    def scores(self, n_components: ComponentCount = None, **parameters: Any) -> xr.DataArray:
        """The scores of this data on its own components."""
        return self.fit(n_components, **parameters).transform(self._data)

    def denoise(
        self, n_components: ComponentCount = None, **parameters: Any
    ) -> xr.DataArray | xr.Dataset:
        """This data, rebuilt from its own leading components."""
        return self.fit(n_components, **parameters).denoise(self._data)
