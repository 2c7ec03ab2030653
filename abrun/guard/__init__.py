"""The kernel and the injectors on the wire."""
