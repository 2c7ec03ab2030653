"""Keeping standard output for the result."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def reserved_stdout() -> Iterator[None]:
    """Whatever users' code prints meanwhile goes to standard error, its subprocesses' output too."""
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)
