"""The one template environment behind every page and figure."""

import base64
import hashlib
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined

from abrun.report import numbers
from abrun.report.text import printable


def render(template: str, /, **values: object) -> str:
    """A file of `templates/`. Every value is escaped, and the functions of `numbers` are filters."""
    return _environment().get_template(template).render(values)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("abrun.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        finalize=_as_text,
    )
    environment.filters.update({name: getattr(numbers, name) for name in numbers.__all__}, csp_hash=_csp_hash)
    return environment


def _as_text(value: object) -> object:
    # Markup is a str too, but it is the templates' own output and must stay Markup.
    return printable(value) if type(value) is str else value


def _csp_hash(script: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
