"""Faults that only an HTTP service can have."""

from abrun import Injector

FAULTS: dict[str, type[Injector]] = {}
