"""Sphinx's settings for `make docs`. The site must work offline, so nothing here may
load from another host.
"""

import inspect
import re

from docutils import nodes
from sphinx.addnodes import pending_xref

import mcfast
from mcfast.models.registry import model_names

MODELS = model_names()

project = "mcfast"
release = mcfast.__version__

extensions = [
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "numpydoc",
    "sphinx_copybutton",
]
templates_path = ["_templates"]
highlight_language = "none"
myst_heading_anchors = 4
smartquotes = False  # docstrings quote values, as in default="auto"

# `name` in a docstring is code, and a link if the reference has that name.
default_role = "py:obj"
autodoc_typehints = "none"  # the docstrings give the types in words
autodoc_member_order = "bysource"
autosummary_context = {"models": MODELS}
numpydoc_show_class_members = False
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"mcfast {release}"
html_static_path = ["_static"]
html_css_files = ["site.css"]
html_show_copyright = html_copy_source = False
# samples, and not what they print.
copybutton_selector = "div:not(.highlight-text) > div.highlight pre"
copybutton_exclude = ".gp, .go"  # the prompts and the output in a docstring's examples


def is_own_method(member):
    return inspect.isroutine(member) and str(
        getattr(member, "__module__", "")
    ).startswith("mcfast.")


def skip_all_but_own_methods(app, what, name, member, skip, options):
    """A class's docstring already lists its parameters and attributes, and scikit-learn
    documents its own methods.
    """
    return skip or not is_own_method(member)


def escape_names_in_shapes(app, what, name, member, options, lines):
    """reStructuredText would read the last word of "shape (n_users, rank_)" as
    a link.
    """
    lines[:] = [
        re.sub(r"_(?=[,)])", r"\_", line) if "shape (" in line else line
        for line in lines
    ]


def reference_targets():
    """The full name in the reference, by each way in which a page may write it."""
    targets = {}
    for package in (mcfast, mcfast.applications):
        for name in package.__all__:
            targets.setdefault(name, f"{package.__name__}.{name}")
    for name in METHODS:
        targets[name] = targets[f"model.{name}"] = f"mcfast.Model.{name}"
    for also_something_else in ("fit", "score"):
        del targets[also_something_else]
    return targets


METHODS = [name for name, _ in inspect.getmembers(mcfast.Model, is_own_method)]
TARGETS = reference_targets()
# Pages where a bare name may be another library's, or a command.
OTHER_MEANINGS = "coming-from", "command-line"


def link_names_to_the_reference(app, doctree):
    """Make `ALS` or `mcfast.fit(data)` in a page a link, so that the pages need no
    markup beyond Markdown's.
    """
    targets = {} if app.env.docname in OTHER_MEANINGS else TARGETS
    for literal in list(doctree.findall(nodes.literal)):
        if isinstance(literal.parent, nodes.paragraph) and (
            found := re.match(r"([\w.]+)(\(|$)", literal.astext())
        ):
            target = targets.get(found[1], found[1])
            link = pending_xref(
                "", literal.deepcopy(), refdomain="py", reftype="obj", reftarget=target
            )
            literal.parent.replace(literal, link)


def link_inherited_methods(app, doctree):
    """In a model's docstring `fit` is the method, which is on the page of `Model`, and
    not the function.
    """
    for link in doctree.findall(pending_xref):
        if link.get("py:class") in MODELS and link["reftarget"] in METHODS:
            owner = getattr(
                getattr(mcfast, link["py:class"]), link["reftarget"]
            ).__qualname__.partition(".")[0]
            if owner == "Model":
                link["reftarget"] = f"mcfast.Model.{link['reftarget']}"


def adapt_to_the_site(app, docname, source):
    """The site's changelog is a page in docs/, and the pages in a folder are listed
    under the page of its name.
    """
    source[0] = source[0].replace("](../CHANGELOG.md", "](CHANGELOG.md")
    if (app.srcdir / docname).is_dir():
        # In the page's order.
        linked = dict.fromkeys(re.findall(rf"\]\(({docname}/\w+)\.md", source[0]))
        unlinked = sorted(
            {f"{docname}/{page.stem}" for page in (app.srcdir / docname).glob("*.md")}
            - set(linked)
        )
        source[0] += "\n".join(
            ["", "```{toctree}", ":hidden:", "", *linked, *unlinked, "```"]
        )


def setup(app):
    app.connect("autodoc-skip-member", skip_all_but_own_methods)
    app.connect("autodoc-process-docstring", escape_names_in_shapes)
    app.connect("doctree-read", link_names_to_the_reference)
    app.connect("doctree-read", link_inherited_methods)
    app.connect("source-read", adapt_to_the_site)
