"""Calls on small arrays in memory, beside scikit-learn's."""

import functools
import statistics
import timeit
from collections.abc import Callable, Iterator

import numpy as np
from sklearn import decomposition

import daskpca
from benchmarks.datasets.matrices import Matrix
from benchmarks.harness.measure import print_table


def _values(n: int, p: int) -> np.ndarray:
    return Matrix(n, p, (n, p)).lazy().compute() - np.float32(280)


def _calls(fitter: type, streamer: type, sketcher: Callable) -> Iterator[tuple[str, Callable]]:
    embeddings, flowers, batch = _values(5000, 768), _values(150, 4).astype(float), _values(32, 50)
    model, one, many = fitter(128).fit(embeddings), embeddings[:1], embeddings[:1000]
    scores, images = model.transform(many), _values(60_000, 784)
    yield "`transform` of 1 row, 768 to 128", lambda: model.transform(one)
    yield "`transform` of 1,000 rows", lambda: model.transform(many)
    yield "`inverse_transform` of 1,000 rows", lambda: model.inverse_transform(scores)
    yield "`fit` of 150 × 4", lambda: fitter(2).fit(flowers)
    yield "`fit` of 60,000 × 784", lambda: fitter(20).fit(images)
    stream = streamer(10).partial_fit(_values(500, 50))
    yield "`partial_fit` of 32 × 50", lambda: stream.partial_fit(batch)
    online, rows = streamer(10).partial_fit(many), embeddings[1000:1064]
    yield (
        "`partial_fit`, then `transform`, of 64 × 768",
        lambda: online.partial_fit(rows).transform(rows),
    )
    sketch = sketcher(10).partial_fit(many)
    yield 'the same, with `solver="gradient"`', lambda: sketch.partial_fit(rows).transform(rows)


def _seconds(call: Callable) -> float:
    count, seconds = timeit.Timer(call).autorange()
    return seconds / count


def run(quick: bool) -> None:
    ours = _calls(daskpca.PCA, daskpca.PCA, functools.partial(daskpca.PCA, solver="gradient"))
    theirs = _calls(decomposition.PCA, decomposition.IncrementalPCA, decomposition.IncrementalPCA)
    rows = []
    for (name, own), (_, other) in zip(ours, theirs, strict=True):
        rounds = [(_seconds(own), _seconds(other)) for _ in range(1 if quick else 5)]
        own_time, other_time = map(statistics.median, zip(*rounds, strict=True))
        rows.append(
            [
                name,
                *(f"{1e3 * s:.3g}" for s in (own_time, other_time)),
                f"{other_time / own_time:.2g}",
            ]
        )
    print_table(["Call", "daskpca, ms", "scikit-learn, ms", "Ratio"], rows)
