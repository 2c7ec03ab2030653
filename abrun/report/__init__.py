"""Results for people: terminal, Markdown, HTML, and `abrun check`."""
