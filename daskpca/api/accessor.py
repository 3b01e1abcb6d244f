"""``.pca`` on DataArrays and Datasets."""

from typing import Any

import xarray as xr

from daskpca.api.pca import PCA
from daskpca.model.request import ComponentCount


@xr.register_dataarray_accessor("pca")
@xr.register_dataset_accessor("pca")
class PCAAccessor:
    """Short ways to fit a ``PCA`` and apply it to the same data.

    Importing daskpca adds this to DataArrays and Datasets, as ``.pca``.
    """

    def __init__(self, data: xr.DataArray | xr.Dataset) -> None:
        self._data = data

    def fit(self, n_components: ComponentCount = None, **parameters: Any) -> PCA:
        """Fit a model to this data: ``PCA(n_components).fit(data)``.

        Parameters
        ----------
        n_components, **parameters
            Those of ``PCA``.

        Returns
        -------
        PCA
        """
        return PCA(n_components, **parameters).fit(self._data)

    def scores(self, n_components: ComponentCount = None, **parameters: Any) -> xr.DataArray:
        """The scores of this data on its own components: ``PCA(n_components).fit_transform(data)``.

        Parameters
        ----------
        n_components, **parameters
            Those of ``PCA``.

        Returns
        -------
        DataArray over the samples and ``component``
        """
        return PCA(n_components, **parameters).fit_transform(self._data)

    def denoise(
        self, n_components: ComponentCount = None, **parameters: Any
    ) -> xr.DataArray | xr.Dataset:
        """This data, rebuilt from its own leading components: ``fit``, and then ``PCA.denoise``.

        Parameters
        ----------
        n_components, **parameters
            Those of ``PCA``.

        Returns
        -------
        DataArray or Dataset
        """
        return self.fit(n_components, **parameters).denoise(self._data)
