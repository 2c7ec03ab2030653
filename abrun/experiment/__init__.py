"""Arms, pairing, controls, scheduling, statistics and records."""
