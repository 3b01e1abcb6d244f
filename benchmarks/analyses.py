"""What follows a fit of the daily field, beside a plain read of it and beside the fit itself."""

import contextlib
import io
import tempfile

from benchmarks.datasets import fields
from benchmarks.datasets.fields import Daily
from benchmarks.harness.contenders import Work, daskpca_field
from benchmarks.harness.measure import interleaved, print_ratios


def _read(field: Daily) -> Work:
    def work() -> None:
        values = field.open().data
        values.map_blocks(lambda c: c[:1, :1, :1].copy(), chunks=(1, 1, 1), dtype="f4").compute()

    return work


def _map(field: Daily, method: str, anomalies: str | None) -> Work:
    import daskpca

    model = daskpca.PCA(fields.K, anomalies=anomalies)
    scores = model.fit_transform(field.open()[:, ::12, ::12].load())

    def work() -> None:
        getattr(model, method)(daskpca.open(field.sources), scores)

    return work


def _command(field: Daily) -> Work:
    from daskpca.cli import main

    def work() -> None:
        with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
            options = f"-k {fields.K} --weights coslat --anomalies month".split()
            main(["fit", *field.sources, f"{folder}/eof.nc", *options], standalone_mode=False)

    return work


def run(quick: bool) -> None:
    field, repeats = (Daily("steps of 100", 730), 1) if quick else (Daily("steps of 100"), 5)
    field.store()
    maps = {
        "a plain Dask read": (_read, field),
        "`regression` on 10 scores": (_map, field, "regression", None),
        "the same, of its monthly anomalies": (_map, field, "regression", "month"),
        "`significance` of those": (_map, field, "significance", "month"),
    }
    print_ratios(str(field), interleaved(maps, repeats))
    fits = {
        "`fit` in Python": (daskpca_field, field),
        "`daskpca fit`, with scores and a NetCDF result": (_command, field),
    }
    print_ratios(str(field), interleaved(fits, repeats))
