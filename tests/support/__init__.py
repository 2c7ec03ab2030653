"""Loopback servers, scripted models and other parts that tests share."""
