"""The routes by which abrun reaches a model, with their failures, retries and prices."""
