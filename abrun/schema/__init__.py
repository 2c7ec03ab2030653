"""Reading a tool call's arguments, and validating them against a JSON Schema."""
