"""Recorded calls through the kernel: turntax and audit."""
