"""What users declare, and the one interface around a tool call."""
