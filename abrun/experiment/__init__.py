"""Planning a run, and playing its trials under the caps."""
