"""The loopback proxy between an agent and its provider. `abrun guard` and experiments on programs both use it."""
