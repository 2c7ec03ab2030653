"""Reading a call's arguments, and holding them to a JSON Schema."""
