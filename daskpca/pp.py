"""PCA as a step of scanpy's workflow, in the place of ``scanpy.pp.pca``."""

from typing import Any

import numpy as np

from daskpca.api.pca import PCA
from daskpca.inputs.kinds.base import is_instance
from daskpca.inputs.kinds.cells import Genes
from daskpca.inputs.wording import listing

_USUAL = 50
_OF_SOLVERS = ("svd_solver", "chunked", "chunk_size")  # scanpy's, which change no exact result
_IF_MARKED: Any = object()


def pca(
    adata: Any,
    n_comps: Any = _USUAL,
    *,
    layer: str | None = None,
    mask_var: Any = _IF_MARKED,
    key_added: str | None = None,
    copy: bool = False,
    **parameters: Any,
) -> Any:
    """Fill ``obsm["X_pca"]``, ``varm["PCs"]`` and ``uns["pca"]``, as scanpy does.

    Parameters
    ----------
    adata : AnnData
        In memory, backed or lazy, and dense or sparse. Its matrix is never loaded or made dense.
    n_comps : int or float
        As ``n_components`` of ``PCA``. The default yields to data with fewer cells or genes.
    layer : str, optional
        Use this instead of ``X``.
    mask_var : str, array of bool or None, optional
        Which genes to use: a column of ``var``, a mask, or None for all. By default those that
        ``var["highly_variable"]`` marks, if it is there.
    key_added : str, optional
        The key in ``obsm``, ``varm`` and ``uns``, in the place of scanpy's three.
    copy : bool
        Leave ``adata`` as it is, and return a copy.
    **parameters
        Those of ``PCA``, such as ``standardize=True``.

    Returns
    -------
    AnnData or None
    """
    if not is_instance(adata, "anndata", "AnnData"):
        raise TypeError(
            f"pp.pca takes an AnnData, and not a {type(adata).__name__}. Use daskpca.PCA."
        )
    if layer is not None and layer not in adata.layers:
        raise ValueError(
            f"There is no layer {layer!r}. There are {listing(filter(None, adata.layers))}."
        )
    if adata.isbacked and adata.is_view and not copy:
        raise ValueError("A view of a backed AnnData cannot take results. Use copy=True.")
    if mask_var is _IF_MARKED:
        mask_var = "highly_variable" if "highly_variable" in adata.var.columns else None
    mask = _mask(adata, mask_var)
    if n_comps in (None, _USUAL) and (least := min(adata.n_obs, mask.sum())) <= _USUAL:
        n_comps = int(least) - 1
    center = parameters.pop("zero_center", True)
    parameters = {name: value for name, value in parameters.items() if name not in _OF_SOLVERS}
    model = PCA(n_comps or _USUAL, **{"center": center, **parameters})
    scores = np.asarray(model.fit_transform(Genes(adata, layer, mask)), dtype=np.float32)
    adata = adata if not copy else adata.to_memory(copy=True) if adata.isbacked else adata.copy()
    used = {
        "zero_center": model.center,
        "mask_var": mask_var if isinstance(mask_var, str | None) else mask,
    }
    _fill(adata, key_added, model, scores, mask, used | ({"layer": layer} if layer else {}))
    return adata if copy else None


def _mask(adata: Any, given: Any) -> np.ndarray:
    if given is None:
        return np.ones(adata.n_vars, dtype=bool)
    if isinstance(given, str) and given not in adata.var.columns:
        raise ValueError(
            f"mask_var={given!r} is no column of var, which has {listing(adata.var.columns)}."
        )
    if hasattr(given, "reindex") and not given.index.equals(adata.var_names):
        given = given.reindex(adata.var_names)
    mask = np.asarray(adata.var[given] if isinstance(given, str) else given)
    if mask.dtype != bool or mask.shape != (adata.n_vars,) or not mask.any():
        raise ValueError(
            f"mask_var must be True or False for each of {adata.n_vars} genes, and keep some."
        )
    return mask


def _fill(
    adata: Any, key: str | None, model: PCA, scores: np.ndarray, mask: np.ndarray, used: dict
) -> None:
    loadings = np.zeros((adata.n_vars, model.n_components_))
    loadings[mask] = model.components_.T
    adata.obsm[key or "X_pca"], adata.varm[key or "PCs"] = scores, loadings
    adata.uns[key or "pca"] = {
        "params": used,
        "variance": model.explained_variance_.copy(),
        "variance_ratio": model.explained_variance_ratio_.copy(),
    }
