"""A tidy-up that loses the retry."""

from refunds import run

run("You handle refunds for a shop.", lambda tool, arguments: tool(**arguments))
