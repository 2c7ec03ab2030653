"""Model routes, retries and cassettes."""
