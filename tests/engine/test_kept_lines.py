"""The line numbers of kept tiles."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from daskpca.engine.keeping.bundles import KeptTile, LineRanges

WINDOW = np.arange(100 * 5000).reshape(100, 5000)[10:, 1000:2000].ravel()


@pytest.mark.parametrize("lines", [[7], [3, 4, 5], [9, 10, 2, 3, 5, 0], WINDOW])
def test_a_tile_has_the_lines_that_it_was_given(lines):
    lines = np.array(lines)
    tile = KeptTile(None, lines, np.arange(8), complete=True)
    assert_array_equal(tile.lines, lines)
    assert tile.extent == (lines.min(), lines.max())
    for asked in [*np.arange(12)[:, None], WINDOW + 1000, WINDOW + 999, WINDOW[:0]]:
        assert tile.has_any(asked) == np.isin(asked, lines).any()


def test_the_pixels_of_a_window_cost_far_less_than_a_byte_each():
    assert len(pickle.dumps(LineRanges.of(WINDOW))) < len(WINDOW) / 40
