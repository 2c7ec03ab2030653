"""The wire formats: where each keeps its tools, calls and results."""
