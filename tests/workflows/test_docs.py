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
import pytest

import daskpca
from daskpca import PCA, Plan
from daskpca.api.base import Estimator

ROOT = Path(__file__).parents[2]
MANUAL = sorted(ROOT.glob("docs/*.md"))
PAGES = [*sorted(ROOT.glob("*.md")), ROOT / "examples/README.md", *MANUAL]
RELEASED = sorted(ROOT.glob("tests/data/manual-*/*.txt"))
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)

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


@pytest.mark.parametrize("kind", [PCA, daskpca.MCA])
def test_docstring_example(kind):
    names = {kind.__name__: kind, "np": np}
    example = doctest.DocTestParser().get_doctest(kind.__doc__, names, kind.__name__, None, 0)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted and not failed


def test_readme_lists_every_page():
    assert {f"docs/{page.name}" for page in MANUAL} <= set(links(ROOT / "README.md"))


def test_reference_names_all_that_is_public():
    fitted = PCA(1).fit([[0, 1], [1, 3], [2, 4]])
    names = {*daskpca.__all__, *vars(PCA), *vars(Estimator), *vars(fitted)}
    names |= {field.name for field in dataclasses.fields(Plan)}
    documented = set(re.findall(r"`(?:daskpca\.)?(\w+)", read(ROOT / "docs/reference.md")))
    assert {name for name in names if not name.startswith("_")} <= documented


def test_reference_gives_the_true_defaults():
    reference = read(ROOT / "docs/reference.md").replace('"', "'")
    for name, parameter in inspect.signature(PCA).parameters.items():
        assert f"| `{name}` | `{parameter.default!r}` |" in reference
