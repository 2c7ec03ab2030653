"""For the audit and turntax pages, until they are documents."""

from abrun.report.render.html import render

__all__ = ["render"]
