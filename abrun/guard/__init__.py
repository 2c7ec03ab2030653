"""`abrun guard`: the kernel, applied to the HTTP between an agent and its provider."""
