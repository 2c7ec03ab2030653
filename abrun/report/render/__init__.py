"""A document in the terminal, as Markdown and as a page."""
