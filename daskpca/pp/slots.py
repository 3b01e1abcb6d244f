"""The places in an AnnData object that scanpy's parameters name.

scanpy takes an accessor of ``anndata.acc``, such as ``A.layers["counts"]``, or text that spells
one, such as "layers.counts". Its older parameters take the key alone.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from daskpca.inputs.kinds.base import is_instance
from daskpca.inputs.phrases import listing


class Slot(NamedTuple):
    """An attribute of an AnnData object, such as "obsm", and a key in it. "X" has none."""

    attribute: str
    key: Any = None

    @classmethod
    def of(cls, given: Any, parameter: str, *allowed: str) -> "Slot":
        """Return the slot that a parameter names, which must be in an ``allowed`` attribute."""
        slot = cls._parsed(given)
        if slot is None or slot.attribute not in allowed or not slot._is_well_formed:
            examples = " or ".join('"X"' if name == "X" else f'"{name}.KEY"' for name in allowed)
            raise ValueError(f"{parameter} must name {examples}, and is {given!r}.")
        return slot

    @property
    def _is_well_formed(self) -> bool:
        """Whether the slot has a key, or is "X" and has none."""
        if self.attribute == "X":
            return self.key is None
        return self.key is not None

    @classmethod
    def _parsed(cls, given: Any) -> "Slot | None":
        """Return the slot that text or an accessor names, or None if it names none."""
        if isinstance(given, str):
            attribute, _, key = given.partition(".")
            return cls(attribute, key or None)
        if getattr(given, "scope", None) is not None:  # in another AnnData, kept in uns
            return None
        if is_instance(given, "anndata.acc", "LayerAcc"):
            return X if given.k is None else cls("layers", given.k)
        if is_instance(given, "anndata.acc", "MultiAcc"):
            return cls(f"{given.dim}m", given.k)
        return None


X = Slot("X")


def matrix_slot(adata: Any, use: Any, layer: str | None, obsm: str | None) -> Slot:
    """Return the slot of the matrix to fit, and refuse one that the AnnData object lacks."""
    if sum(given is not None for given in (use, layer, obsm)) > 1:
        raise TypeError("Give only one of use, layer and obsm.")
    if layer is not None:
        slot = Slot("layers", layer)
    elif obsm is not None:
        slot = Slot("obsm", obsm)
    elif use is not None:
        slot = Slot.of(use, "use", "X", "layers", "obsm")
    else:
        slot = X
    if slot != X and slot.key not in getattr(adata, slot.attribute):
        what = "layer" if slot.attribute == "layers" else "array in obsm named"
        keys = [key for key in getattr(adata, slot.attribute) if key is not None]
        raise ValueError(f"There is no {what} {slot.key!r}. There are {listing(keys)}.")
    return slot


class Mask(NamedTuple):
    """The choice of genes to fit: True or False for each gene."""

    genes: np.ndarray
    record: str | np.ndarray | None
    """What scanpy keeps in ``uns`` to find them again: a column of ``var``, or the array."""

    @classmethod
    def of(cls, adata: Any, given: Any) -> "Mask":
        """Return the mask for a column of ``var``, an accessor or an array. None means all."""
        if given is None:
            return cls(np.ones(adata.n_vars, dtype=bool), None)
        column = _column_of_var(adata, given)
        if column is not None:
            given = adata.var[column]
        elif is_instance(given, "anndata.acc", "AdRef"):
            given = adata[given]
        elif isinstance(given, pd.Series) and not given.index.equals(adata.var_names):
            given = given.reindex(adata.var_names)
        genes = np.asarray(given)
        if genes.dtype != bool or genes.shape != (adata.n_vars,) or not genes.any():
            raise ValueError(
                f"The mask must be True or False for each of {adata.n_vars} genes, and keep some."
            )
        return cls(genes, genes if column is None else column)


def _column_of_var(adata: Any, given: Any) -> str | None:
    """Return the column of ``var`` that a mask names, or None if the mask is not a name."""
    is_accessor = is_instance(given, "anndata.acc", "AdRef")
    if is_accessor and is_instance(given.acc, "anndata.acc", "MetaAcc"):
        given = f"{given.acc.dim}.{given.idx}"
    if not isinstance(given, str):
        return None
    for name in (given, given.removeprefix("var.")):
        if name in adata.var.columns:
            return name
    raise ValueError(
        f"The mask {given!r} is no column of var, which has {listing(adata.var.columns)}."
    )


class ResultKeys(NamedTuple):
    """The keys under which the results are stored in ``obsm``, ``varm`` and ``uns``."""

    obsm: str = "X_pca"
    varm: str | None = "PCs"
    uns: str = "pca"

    @classmethod
    def of(cls, out: Any, key_added: str | None) -> "ResultKeys":
        """Return the keys that scanpy would use for these parameters."""
        if key_added is not None:
            if out is not False:
                raise TypeError("Give only one of out and key_added.")
            return cls(key_added, key_added, key_added)
        if isinstance(out, bool):
            return cls()
        if not isinstance(out, Mapping):
            key = Slot.of(out, "out", "obsm").key
            return cls(key, key, key)
        if "embedding" not in out or out.keys() - {"embedding", "loadings"}:
            raise ValueError('A mapping for out must have "embedding", and may have "loadings".')
        obsm = Slot.of(out["embedding"], "out", "obsm").key
        varm = Slot.of(out["loadings"], "out", "varm").key if "loadings" in out else None
        default = cls()
        uns = default.uns if obsm == default.obsm else obsm
        return cls(obsm, varm, uns)
