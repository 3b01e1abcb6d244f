"""PCA of simulated single cells from a backed .h5ad file, in the place of scanpy.pp.pca."""

import argparse
from pathlib import Path

import anndata
import numpy as np
from scipy import sparse

import daskpca
from daskpca import plotting

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", nargs="?", type=Path, default="demo-output", help="where to write")
folder = parser.parse_args().folder
folder.mkdir(parents=True, exist_ok=True)

random = np.random.default_rng(0)
kinds = random.integers(4, size=3000)
counts = random.poisson(random.gamma(0.2, 0.5, (4, 400))[kinds])
cells = anndata.AnnData(sparse.csr_matrix(np.log1p(counts, dtype=np.float32)))
cells.obs["kind"] = kinds
cells.var["highly_variable"] = counts.var(axis=0) > 0.02
cells.write_h5ad(folder / "cells.h5ad")

adata = anndata.read_h5ad(folder / "cells.h5ad", backed="r")  # the matrix stays on disk
daskpca.pp.pca(adata, n_comps=10, standardize=True)
print("Shares of the variance:", adata.uns["pca"]["variance_ratio"].round(3))

plotting.scatter(adata.obsm["X_pca"], adata.obs["kind"].to_numpy()).figure.savefig(
    folder / "cells.png"
)
print(f"Wrote {folder / 'cells.png'}.")
