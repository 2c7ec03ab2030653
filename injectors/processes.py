"""Faults that strike the program itself."""

from abrun import Injector

FAULTS: dict[str, type[Injector]] = {}
