"""BLAS has its threads back after any fits, however they overlap."""

import pytest
import threadpoolctl

from daskpca.engine.executors.blas import blas_shared_by, one_blas_thread


def threads():
    return {
        own["num_threads"] for own in threadpoolctl.threadpool_info() if own["user_api"] == "blas"
    }


@pytest.fixture(autouse=True)
def four_threads():
    with threadpoolctl.threadpool_limits(4, "blas"):
        yield


def test_fits_that_overlap_share_them_and_give_them_back():
    first, second = blas_shared_by(2), blas_shared_by(2)
    first.__enter__()
    assert threads() == {2}
    second.__enter__()
    assert threads() == {1}
    first.__exit__(None, None, None)
    assert threads() == {2}
    second.__exit__(None, None, None)
    assert threads() == {4}


def test_a_pass_has_them_all_though_the_algebra_between_passes_has_one():
    with one_blas_thread():
        assert threads() == {1}
        with blas_shared_by(1):
            assert threads() == {4}
        assert threads() == {1}
    assert threads() == {4}
