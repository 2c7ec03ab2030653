"""Anthropic's token counts."""

from typing import Any

from abrun.core.episode import Usage


def usage_of(usage: dict[str, Any]) -> Usage | None:
    """Anthropic's `input_tokens` leaves out the tokens read from or written to the cache, so they are added."""
    cached = int(usage.get("cache_read_input_tokens") or 0)
    written = int(usage.get("cache_creation_input_tokens") or 0)
    prompt, output = (
        int(usage.get("input_tokens") or 0) + cached + written,
        int(usage.get("output_tokens") or 0),
    )
    return Usage(prompt, output, cached, written) if prompt or output else None
