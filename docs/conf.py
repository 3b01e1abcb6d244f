"""Sphinx's settings for the manual. ``make docs`` builds it into build/docs."""

import daskpca

project = "daskpca"
release = daskpca.__version__

extensions = [
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosectionlabel",
    "sphinx.ext.napoleon",
]

# A link such as eof.md#gaps then works both on GitHub and in the site.
myst_heading_anchors = 4

# A docstring names the same section as :ref:`eof:gaps`.
autosectionlabel_prefix_document = True
autosectionlabel_maxdepth = 2

default_role = "literal"
smartquotes_action = "D"  # dashes only: a value such as "month" is there to be copied
autodoc_member_order = "bysource"
autodoc_typehints = "none"  # the docstrings give the types in words
autodoc_preserve_defaults = True
napoleon_google_docstring = False
napoleon_custom_sections = [("Attributes", "params_style")]
strip_signature_backslash = True  # or napoleon drops the underscore at the end of components_
napoleon_use_param = False
napoleon_use_rtype = False

html_theme = "furo"
html_title = f"daskpca {release}"
html_show_copyright = False
html_copy_source = False
