"""The built-in injectors."""
