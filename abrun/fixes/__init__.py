"""Ready-made arms, written on the public API."""
