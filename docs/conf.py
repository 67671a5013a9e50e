"""The settings of the site, which `scripts/docs` builds."""

import riata
from docutils import nodes
from math_core import LatexToMathML

project = "riata"
release = riata.__version__

extensions = [
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx.ext.napoleon",
    "sphinx_copybutton",
]
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3

default_role = "code"
templates_path = ["_templates"]
autodoc_typehints = "none"
napoleon_google_docstring = False

html_theme = "furo"
html_title = f"riata {release}"
html_show_copyright = False
# Excerpts in search results need a server, and the site is also read from disk.
html_show_search_summary = False
html_math_renderer = "mathml"
copybutton_prompt_text = ">>> "


def members_for_users(kind):
    """The methods and fitted attributes that the reference shows. Only estimators have any."""
    if not hasattr(kind, "fit"):
        return []
    # Some methods exist only under some losses.
    losses = ("logistic", "cox") if "loss" in kind().get_params() else ()
    models = [kind(), *(kind(loss=loss) for loss in losses)]
    return [
        name
        for name in dir(kind)
        if not name.startswith(("_", "set_", "get_params", "get_metadata"))
        and (name.endswith("_") or any(callable(getattr(model, name, None)) for model in models))
    ]


autosummary_context = {
    "shown": {name: members_for_users(getattr(riata, name)) for name in riata.__all__}
}


def typeset(writer, node):
    """Write a formula as MathML, which needs no script or network. Bad TeX fails the build."""
    is_block = isinstance(node, nodes.math_block)
    writer.body.append(
        LatexToMathML().convert_with_local_state(node.astext(), displaystyle=is_block)
    )
    raise nodes.SkipNode


def setup(app):
    app.add_html_math_renderer("mathml", (typeset, None), (typeset, None))
