"""A run's output: in the terminal, in its report and in a gate's CI files."""
