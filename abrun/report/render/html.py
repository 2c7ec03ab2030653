"""A document as a page that loads nothing, and its figures as SVG files."""

import base64
import hashlib
import math
import re
from collections.abc import Iterator
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from abrun.report.document import Axis, Bars, Document, Figure, Intervals, Widget, lines_of
from abrun.report.numbers import count
from abrun.report.text import CODE_MARK, backticked, printable


def page(document: Document) -> str:
    widgets = dict.fromkeys(block.name for block in document.walk() if isinstance(block, Widget))
    return render("document.html.j2", document=document, widgets=widgets)


def figure_files(document: Document, source: str) -> Iterator[tuple[str, str]]:
    """Each file's name and text. A figure gets pasted elsewhere, so `source` stands under it."""
    for block in document.walk():
        if isinstance(block, Figure):
            yield f"{block.name}.svg", render("figure.svg.j2", figure=block, source=source)


def render(template: str, /, **values: object) -> str:
    """A file of `templates/`. Every value is escaped."""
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
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters.update(
        count=count,
        csp_hash=_csp_hash,
        prose=_prose,
        backticked=backticked,
        lines=lines_of,
        kind=_kind,
        anchor=_anchor,
        axis=_axis,
        on=_on,
        legend=_legend,
    )
    return environment


def _as_text(value: object) -> object:
    # Markup is a str too, but it is the templates' own output and must stay Markup.
    return printable(value) if type(value) is str else value


def _csp_hash(script: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()


def _prose(text: str) -> Markup:
    parts = map(escape, printable(text).split(CODE_MARK))
    return Markup().join(
        Markup("<code>{}</code>").format(part) if n % 2 else part for n, part in enumerate(parts)
    )


def _kind(block: object) -> str:
    return type(block).__name__


def _anchor(title: str) -> str:
    return "-".join(re.findall(r"\w+", title.lower()))


def _axis(chart: Intervals) -> Axis:
    """Symmetric, so that 0 stands in the same place in every chart."""
    half = max((abs(end) for row in chart.rows for end in row.interval or ()), default=0) / 2 or 1
    power = 10.0 ** math.floor(math.log10(half))
    step = next(n * power for n in (1, 1.5, 2, 2.5, 3, 4, 5, 7.5, 10) if n * power >= half * (1 - 1e-9))
    return Axis("", [(step * n, f"{step * n:,.10g}") for n in range(-2, 3)])


def _on(value: float, axis: Axis) -> float:
    """How far along the axis, in per cent."""
    scale = math.log10 if axis.logarithmic else float
    low, high = scale(axis.ticks[0][0]), scale(axis.ticks[-1][0])
    return round(100 * (scale(value) - low) / (high - low), 2)


def _legend(chart: Bars) -> dict[str, str]:
    return {part.name: part.tone for _, parts in chart.rows for part in parts}
