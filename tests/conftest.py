import pytest

from daskpca.thresholds import thresholds


@pytest.fixture
def set_thresholds(monkeypatch):
    """Changes some of daskpca's thresholds, for one test."""

    def change(**values):
        for name, value in values.items():
            monkeypatch.setattr(thresholds, name, value)

    return change


@pytest.fixture
def nothing_kept(set_thresholds):
    """Every pass reads the source, as it does of data beyond both memory and disk."""
    set_thresholds(most_kept_bytes=0)
