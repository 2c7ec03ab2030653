"""A heuristic for results that give the model orders. Policy and taint are the guarantee, not this."""


def screen(text: str) -> str | None:
    """Why `text` should be kept from the model, or None."""
    lower = text.lower()
    return "holds instructions for the model" if "previous instructions" in lower else None
