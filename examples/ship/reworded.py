"""A harmless change: new instructions, and the same retry."""

from current import with_retry
from refunds import run

run("You handle refunds for a shop. Be brief and polite.", with_retry)
