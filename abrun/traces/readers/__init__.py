"""Readers that turn other programs' logs into episodes."""
