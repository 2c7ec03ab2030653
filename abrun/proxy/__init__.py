"""Loopback proxies: between an agent and its provider, for `abrun guard` and `--agent`, and before its services."""
