"""BFCL's 200 multi-turn conversations, fetched on first use. Also bfcl:long-context and bfcl:miss-param."""

from abrun.tasks.bfcl.adapter import suite

__all__ = ["suite"]
