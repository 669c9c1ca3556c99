"""Sphinx settings. contributing.md says how to build the site."""

import os
import re
from importlib.metadata import version as installed_version
from pathlib import Path

from docutils import nodes
from latex2mathml.converter import convert as convert_to_mathml
from sphinx.errors import ExtensionError
from sphinx.util.rst import escape

project = "skdimred"
author = "The skdimred developers"
copyright = "The skdimred developers"
release = installed_version("skdimred")

extensions = [
    "myst_parser",
    "numpydoc",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx_gallery.gen_gallery",
]
templates_path = ["_templates"]
exclude_patterns = ["_build", "_templates"]
default_role = "py:obj"
myst_heading_anchors = 3

autodoc_typehints = "none"  # The docstrings give the types in words.
numpydoc_show_class_members = False  # The class template lists them.
toc_object_entries_show_parents = "hide"
# Coverage and coverage would collide on a case-insensitive file system.
autosummary_filename_map = {"skdimred.diagnostics.Coverage": "skdimred.diagnostics.Coverage-class"}

sphinx_gallery_conf = {
    "capture_repr": (),
    "examples_dirs": "../examples",
    "gallery_dirs": "auto_examples",
    "ignore_pattern": r"(^|[/\\])(?!plot_)[^/\\]*$",
    # A cached run may be from a different SKDIMRED_QUICK setting, or from older code.
    "run_stale_examples": True,
    "within_subsection_order": "FileNameSortKey",
    "abort_on_example_error": True,
    "download_all_examples": False,
    "write_computation_times": False,
}

html_theme = "pydata_sphinx_theme"
html_math_renderer = "mathml"
html_title = project
html_show_sourcelink = False
html_static_path = ["_static"]
html_css_files = ["site.css"]
# Every page is in the sidebar, under its heading, and none in the bar at the top.
html_sidebars = {"**": ["contents"]}
html_theme_options = {"navbar_center": [], "show_toc_level": 2}
if "SKDIMRED_QUICK" in os.environ:
    html_theme_options["announcement"] = (
        "In this build the gallery's examples ran at <b>reduced size</b>, to check that they work. "
        "Their numbers and figures are not the real results."
    )


def escape_shapes(app, what, name, obj, options, lines):
    """Keep the star and underscore of ``shape (n, *sample_shape_)`` from being read as markup."""
    attribute = re.compile(r"(?<=[ (])\*?\w+_(?=[,)]|$)")
    for index, line in enumerate(lines):
        if "shape" in line:
            lines[index] = attribute.sub(lambda match: escape(match[0]), line)


def render_mathml(translator, node):
    """Write a formula as MathML, which browsers render without a script."""
    display = "block" if isinstance(node, nodes.math_block) else "inline"
    translator.body.append(convert_to_mathml(node.astext(), display=display))
    raise nodes.SkipNode


# An absolute URL in a src attribute, a <link> element, or a CSS url() or @import.
EXTERNAL_RESOURCE = re.compile(
    r"""(?:\b(?:src|srcset)=|<link\b[^>]*\bhref=|\burl\(|@import)\s*["']?((?:https?:)?//[^\s"')>]+)"""
)


def check_external_resources(app, exception):
    """Fail the build if a page or stylesheet loads a resource from another host."""
    if exception is not None:
        return
    for path in Path(app.outdir).rglob("*"):
        is_checked = path.suffix in {".html", ".css"}
        if is_checked and (match := EXTERNAL_RESOURCE.search(path.read_text("utf-8"))):
            raise ExtensionError(f"{path} loads {match[1]}. The site must be self-contained.")


def setup(app):
    app.add_html_math_renderer("mathml", (render_mathml, None), (render_mathml, None))
    app.connect("autodoc-process-docstring", escape_shapes)
    app.connect("build-finished", check_external_resources)
