"""PCA of an AnnData object, in the place of ``scanpy.pp.pca``."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from daskpca.api.pca import PCA
from daskpca.inputs.kinds.anndata_objects import Genes
from daskpca.inputs.kinds.base import is_instance
from daskpca.model.affine import AffineScores
from daskpca.pp.slots import Mask, ResultKeys, Slot, matrix_slot

_DEFAULT_N_COMPS = 50
_IGNORED = ("svd_solver", "chunked", "chunk_size", "return_info")  # they change no exact result
_NOT_GIVEN: Any = object()


class PcaResult(NamedTuple):
    """The scores and the loadings, which ``pca`` returns for ``out=True``."""

    embedding: np.ndarray
    loadings: np.ndarray


def pca(
    adata: Any,
    n_comps: Any = _DEFAULT_N_COMPS,
    *,
    use: Any = None,
    layer: str | None = None,
    obsm: str | None = None,
    mask: Any = _NOT_GIVEN,
    mask_var: Any = _NOT_GIVEN,
    out: Any = False,
    key_added: str | None = None,
    dtype: DTypeLike = "float32",
    copy: bool = False,
    **parameters: Any,
) -> Any:
    """Fill ``obsm["X_pca"]``, ``varm["PCs"]`` and ``uns["pca"]``, as scanpy does.

    ``(X - mean) @ varm["PCs"]`` is always ``X_pca``, which ``scanpy.tl.ingest`` relies on. So the
    loadings include any scales, weights and whitening. See :doc:`cells`.

    Parameters
    ----------
    adata : AnnData
        In memory, backed or lazy, and dense or sparse. Its matrix is never loaded or made dense.
    n_comps : int or float
        As ``n_components`` of ``PCA``. The default is lowered for data with fewer cells or genes.
    use : str or accessor, optional
        The matrix to fit instead of ``X``, such as "layers.counts" or ``A.obsm["latent"]``.
    layer, obsm : str, optional
        The key of the matrix to fit, in ``layers`` or in ``obsm``. The loadings of an array in
        ``obsm`` go to ``uns["pca"]["components"]``.
    mask, mask_var : str, accessor, array of bool or None, optional
        Which genes to use: a column of ``var``, a mask, or None for all. By default those that
        ``var["highly_variable"]`` marks, if it is there.
    out : bool, str, accessor or mapping, optional
        Where to store the results: "obsm.KEY" stands for ``key_added``, and a mapping has a place
        for the "embedding" and one for the "loadings". True returns those two instead.
    key_added : str, optional
        The key in ``obsm``, ``varm`` and ``uns``, in the place of scanpy's three.
    dtype : dtype
        The type of the scores.
    copy : bool
        Leave ``adata`` as it is, and return a copy. That of a backed object is in memory.
    **parameters
        Any of ``PCA``'s, such as ``standardize=True``, and some of scanpy's. ``rng`` is a seed or
        a generator, for ``random_state``. ``zero_center=False`` is ``center=False``: the variances
        are then mean squares about 0, where scanpy's are about the scores' means. ``svd_solver``,
        ``chunked``, ``chunk_size`` and ``return_info`` are ignored.

    Returns
    -------
    AnnData, PcaResult or None
        The copy with ``copy=True``, and ``(embedding, loadings)`` with ``out=True``.
    """
    _check_object(adata, copy, only_returns=out is True)
    slot = matrix_slot(adata, use, layer, obsm)
    keys = ResultKeys.of(out, key_added)
    dtype = np.dtype(dtype)
    genes = _mask(adata, slot, mask, mask_var)
    if slot.attribute == "obsm":
        if isinstance(out, Mapping) and keys.varm is not None:
            raise ValueError("The loadings of an array in obsm go to uns. Leave them out of out.")
        data = adata.obsm[slot.key]
        fitted = np.ones(data.shape[1], dtype=bool)
    else:
        data = Genes(adata, slot.key, genes.genes)
        fitted = genes.genes

    shorter_side = min(adata.n_obs, fitted.sum())
    model = PCA(_n_components(n_comps, shorter_side), **_pca_parameters(parameters))
    scores = np.asarray(model.fit_transform(data), dtype=dtype)
    projection = AffineScores(model._decomposition, model.whiten).matrix
    result = PcaResult(scores, _with_all_genes(projection, fitted))
    if out is True:
        return result

    if copy:
        adata = adata.to_memory(copy=True) if adata.isbacked else adata.copy()
    adata.obsm[keys.obsm] = result.embedding
    if keys.varm is not None and slot.attribute != "obsm":
        adata.varm[keys.varm] = result.loadings
    adata.uns[keys.uns] = _uns_entry(model, slot, genes, fitted)
    return adata if copy else None


def _check_object(adata: Any, copy: bool, only_returns: bool) -> None:
    """Refuse anything but an AnnData object that can take the results in the way asked."""
    if not is_instance(adata, "anndata", "AnnData"):
        raise TypeError(
            f"pp.pca takes an AnnData, and not a {type(adata).__name__}. Use daskpca.PCA."
        )
    if copy and only_returns:
        raise ValueError("out=True changes nothing, so it needs no copy. Leave out copy.")
    if adata.isbacked and adata.is_view and not (copy or only_returns):
        raise ValueError("A view of a backed AnnData cannot take results. Use copy=True.")


def _mask(adata: Any, slot: Slot, *choices: Any) -> Mask:
    """Return the genes to fit, given the values of the parameters ``mask`` and ``mask_var``."""
    given = [choice for choice in choices if choice is not _NOT_GIVEN]
    masks = [choice for choice in given if choice is not None]
    if len(masks) > 1:
        raise TypeError("Give only one of mask and mask_var.")
    if masks and slot.attribute == "obsm":
        raise ValueError("A mask chooses genes, which an array in obsm lacks. Leave it out.")
    if masks:
        return Mask.of(adata, masks[0])
    if not given and slot.attribute != "obsm" and "highly_variable" in adata.var.columns:
        return Mask.of(adata, "highly_variable")
    return Mask.of(adata, None)


def _n_components(n_comps: Any, shorter_side: int) -> Any:
    """Return the count for ``PCA``. scanpy's default is lowered to what the data allows."""
    if n_comps in (None, _DEFAULT_N_COMPS):
        return min(_DEFAULT_N_COMPS, int(shorter_side) - 1)
    return n_comps


def _pca_parameters(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Return the parameters for ``PCA``, with scanpy's among them translated."""
    own = {name: value for name, value in parameters.items() if name not in _IGNORED}
    if "zero_center" in own:
        own.setdefault("center", own.pop("zero_center"))
    rng = own.pop("rng", None)
    if rng is not None:
        own["random_state"] = int(np.random.default_rng(rng).integers(2**31))
    return own


def _with_all_genes(loadings: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    """Return the loadings with a row of 0 for each gene that is not ``fitted``."""
    whole = np.zeros((len(fitted), loadings.shape[1]))
    whole[fitted] = loadings
    return whole


def _uns_entry(model: PCA, slot: Slot, genes: Mask, fitted: np.ndarray) -> dict[str, Any]:
    """Return the entry for ``uns``: scanpy's parameters, and the explained variances."""
    params = {
        "zero_center": model.center,
        "mask_var": genes.record,
        # scanpy 1.11's ingest needs this key.
        "use_highly_variable": isinstance(genes.record, str) and genes.record == "highly_variable",
    }
    if slot.key is not None:
        params["layer" if slot.attribute == "layers" else "obsm"] = slot.key
    record = {
        "params": params,
        "variance": model.explained_variance_,
        "variance_ratio": model.explained_variance_ratio_,
    }
    is_scaled = model.standardize or model.whiten or model.weights is not None
    if slot.attribute == "obsm" or is_scaled:
        record["components"] = _with_all_genes(model.components_.T, fitted)
    return record
