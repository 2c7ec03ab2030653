"""A terminal that shows data as text: no markup, emoji codes or escapes are acted on."""

import io
import sys
from collections.abc import Iterable
from typing import Any

from rich.console import Console, ConsoleOptions, RenderableType
from rich.segment import Segment
from rich.text import Text

from abrun.report.text import printable


class _TextConsole(Console):
    def render_str(self, text: str, **options: Any) -> Text:
        return super().render_str(printable(text), **options)

    def render(self, renderable: RenderableType, options: ConsoleOptions | None = None) -> Iterable[Segment]:
        # A Text never passes through render_str.
        for segment in super().render(renderable, options):
            yield segment if segment.control else Segment(printable(segment.text), segment.style)


def console(*, stderr: bool = False, max_width: int | None = None) -> Console:
    """What the terminal's encoding lacks is written as an escape rather than raised as an error."""
    stream = sys.stderr if stderr else sys.stdout
    if isinstance(stream, io.TextIOWrapper):
        stream.reconfigure(errors="backslashreplace")
    made = _TextConsole(stderr=stderr, markup=False, emoji=False, highlight=False)
    if max_width is not None:
        made.width = min(made.width, max_width)
    return made
