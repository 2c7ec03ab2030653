"""Model routes, their failures, retries and prices."""
