"""The Jinja2 environment for the `.j2` files in `templates/`."""

import functools
import re
import shlex
from typing import Any

import jinja2
from markupsafe import Markup, escape

from vmplace.idset import format_ids
from vmplace.units import format_size


def _prose(text: str) -> Markup:
    """A message as HTML, with what it has between backticks set as code."""
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(text))))


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("vmplace.templates", "."),
        autoescape=jinja2.select_autoescape(["html.j2", "svg.j2"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
        optimized=False,  # most templates are compiled for one use
    )
    environment.filters.update(ids=format_ids, size=format_size, quote=shlex.quote, prose=_prose)
    return environment


def render(template: str, /, **values: Any) -> str:
    """Fill in a template. Values are escaped in `.html.j2` and `.svg.j2` files."""
    return _environment().get_template(template).render(values)
