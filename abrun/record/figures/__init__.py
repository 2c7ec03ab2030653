"""The figures in `result.json`."""
