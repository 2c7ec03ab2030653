"""For the turntax report, until it is a document."""

from abrun.report.document import Cell, Table

__all__ = ["Cell", "Table"]
