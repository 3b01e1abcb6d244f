"""Ways to stop a fit in the middle."""

import contextlib
import os
from unittest import mock

import dask

from daskpca import PCA
from daskpca.engine import Reader
from daskpca.thresholds import thresholds

eager = {"checkpoint_seconds": (0, 0)}


@contextlib.contextmanager
def interrupt_at(segments):
    """Ctrl-C after so many segments of strips. Gives a list with an item for each that ran."""
    count, one_pass = [], Reader._fold

    def counted(*arguments):
        if len(count) == segments:
            raise KeyboardInterrupt
        count.append(None)
        return one_pass(*arguments)

    with mock.patch.object(Reader, "_fold", counted):
        yield count


def fit_until_killed(model, source):
    thresholds.checkpoint_seconds, thresholds.most_kept_bytes = (0, 0), 0
    with dask.config.set(num_workers=2):
        model.fit(source.chunked((10, -1)))


def save_scores(source, url, options, environment):
    os.environ.clear()
    os.environ.update(environment)
    PCA(2).fit(source.values).to_zarr(url, source.chunked((10, -1)), storage_options=options)
