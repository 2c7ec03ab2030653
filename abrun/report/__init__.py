"""Results for people: terminal, Markdown, HTML, and the honesty gate."""
