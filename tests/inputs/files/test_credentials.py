"""A credential shows nowhere, and every storage option reaches its protocol."""

import copy
import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_html_repr

from daskpca import CCA, MCA, PCA
from daskpca.inputs.files.protocol_options import options_for

URLS = ["memory://someone:hunter2@bucket/work", "memory://bucket/work?sig=hunter2"]
X = np.random.default_rng(0).normal(size=(20, 4))


def shown(model):
    texts = [repr(model), str(model), repr(model.get_params()), estimator_html_repr(model)]
    return " ".join([*texts, str(pickle.dumps(model))])


@pytest.mark.parametrize("url", URLS)
@pytest.mark.parametrize("kind", [PCA, MCA, CCA])
def test_the_secret_of_a_checkpoint_is_masked(kind, url):
    for model in (kind(2, checkpoint=url), kind(2).set_params(checkpoint=url)):
        assert "hunter2" not in shown(model)
        assert "***" in repr(model)
        assert clone(model).checkpoint == copy.deepcopy(model).checkpoint == url


def test_it_is_masked_after_a_fit_and_within_other_estimators():
    model = PCA(2, checkpoint=URLS[0]).fit(X)
    search = GridSearchCV(make_pipeline(model), {"pca__whiten": [True]})
    for holder in (model, model.truncate(1), make_pipeline(model), search):
        assert "hunter2" not in shown(holder)


@pytest.mark.parametrize("url", URLS)
def test_an_unpickled_model_asks_for_the_credentials(url):
    model = pickle.loads(pickle.dumps(PCA(2, checkpoint=url)))
    with pytest.raises(ValueError, match="lost its credentials"):
        model.fit(X)
    assert model.set_params(checkpoint=url).fit(X).n_components_ == 2


ANON = {"anon": True}
CACHE = {"cache_storage": "cache"}


@pytest.mark.parametrize(
    ("url", "options", "expected"),
    [
        ("s3://b/x", ANON, ANON),
        ("s3://b/x", {"s3": ANON, "gs": {"token": "t"}}, ANON),
        ("s3://b/x", {"gs": {"token": "t"}}, {}),
        ("s3a://b/x", {"s3": ANON}, ANON),
        ("gs://b/x", {"gcs": {"token": "anon"}}, {"token": "anon"}),
        ("https://h/x", {"http": {"headers": {}}}, {"headers": {}}),
        ("s3://b/x", {"s3": ANON, "key": "k"}, ANON | {"key": "k"}),
        ("simplecache::s3://b/x", {"s3": ANON}, {"simplecache": {}, "s3": ANON}),
        ("simplecache::s3://b/x", ANON | CACHE, {"simplecache": CACHE, "s3": ANON}),
        ("filecache::s3://b/x", {"s3": ANON, **CACHE}, {"filecache": CACHE, "s3": ANON}),
        ("zip://x::simplecache::s3://b/x.zip", ANON, {"zip": {}, "simplecache": {}, "s3": ANON}),
    ],
)
def test_options_reach_their_protocol(url, options, expected):
    before = copy.deepcopy(options)
    assert options_for(url, options) == expected
    assert options_for(url, expected) == expected
    assert options == before
