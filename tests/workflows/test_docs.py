"""The documentation's code runs, its links resolve, and its reference is complete.

The ```python blocks of a page run in order, in one namespace and an empty folder. A block that
needs a cluster, an object store or a GPU is fenced as ```py, and is only compiled.
"""

import dataclasses
import doctest
import inspect
import re
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import daskpca
from daskpca import CCA, MCA, PCA, Plan, plotting
from daskpca.api.accessor import PCAAccessor

ROOT = Path(__file__).parents[2]
MANUAL = sorted(ROOT.glob("docs/*.md"))
PAGES = [*sorted(ROOT.glob("*.md")), ROOT / "examples/README.md", *MANUAL]
RELEASED = sorted(ROOT.glob("tests/data/manual-*/*.txt"))
FENCED = re.compile(r"^```(\S*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def read(page):
    return page.read_text(encoding="utf-8")


def prose(page):
    return FENCED.sub("", read(page))


def links(page):
    targets = re.findall(r"\]\(([^)\s]+)\)", prose(page))
    return [target for target in targets if "://" not in target]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES + RELEASED, ids=lambda page: str(page.relative_to(ROOT)))
def test_code_runs(page, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    request.addfinalizer(lambda: plt.close("all"))
    text, namespace = read(page), {}
    for block in FENCED.finditer(text):
        if block[1] in ("python", "py"):
            lines_above = "\n" * text.count("\n", 0, block.start(2))  # for true tracebacks
            code = compile(lines_above + block[2], page, "exec")
            if block[1] == "python":
                exec(code, namespace)


@each_page
def test_links_resolve(page):
    for link in links(page):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


@pytest.mark.parametrize("kind", [PCA, MCA])
def test_docstring_example(kind):
    names = {kind.__name__: kind, "np": np}
    example = doctest.DocTestParser().get_doctest(kind.__doc__, names, kind.__name__, None, 0)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted and not failed


def test_readme_lists_every_page():
    pages = {f"docs/{page.name}" for page in MANUAL if page.name != "index.md"}
    assert pages <= set(links(ROOT / "README.md"))


def test_reference_includes_all_that_is_public():
    reference = read(ROOT / "docs/reference.md")
    included = re.findall(r"^\.\. auto\w+:: daskpca\.(\w+)", reference, re.MULTILINE)
    assert {*daskpca.__all__, "plotting"} <= set(included)


def own_methods(kind):
    """The public methods that daskpca wrote, and not scikit-learn."""
    return [
        method
        for name, method in inspect.getmembers(kind, inspect.isroutine)
        if not name.startswith("_") and method.__module__.startswith("daskpca")
    ]


def described(thing, section):
    """The names that have a description in one section of a docstring."""
    pattern = rf"^{section}\n-+\n(.*?)(?:\n\n|\Z)"
    found = re.search(pattern, inspect.getdoc(thing), re.MULTILINE | re.DOTALL)
    entries = re.findall(r"^(\S.*)\n +\S", found[1], re.MULTILINE) if found else []
    return {name for entry in entries for name in re.findall(r"\w+", entry.split(" : ")[0])}


CALLABLES = [
    *(PCA, MCA, CCA),
    *own_methods(PCA),
    *own_methods(MCA),
    *own_methods(PCAAccessor),
    *(daskpca.open, daskpca.lagged, daskpca.to_gpu, daskpca.old_pickles, daskpca.pp.pca),
    *(getattr(plotting, name) for name in plotting.__all__),
    *(function for _, function in inspect.getmembers(daskpca.jobs, inspect.isfunction)),
]


@pytest.mark.parametrize("thing", CALLABLES, ids=lambda thing: thing.__qualname__)
def test_docstrings_describe_exactly_their_parameters(thing):
    parameters = set(inspect.signature(thing).parameters) - {"self"}
    assert described(thing, "Parameters") == parameters


@pytest.mark.parametrize("kind", [PCA, MCA, CCA])
def test_docstrings_describe_every_fitted_attribute(kind):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 2)), columns=["a", "b"])
    fitted = kind(1).fit(table, table)
    attributes = {name for name in [*dir(kind), *vars(fitted)] if re.fullmatch(r"[a-z]\w*_", name)}
    assert described(kind, "Attributes") == attributes


def test_every_field_of_a_plan_has_a_docstring():
    with_docstring = re.findall(r'^    (\w+): .*\n    """', inspect.getsource(Plan), re.MULTILINE)
    assert with_docstring == [field.name for field in dataclasses.fields(Plan)]
