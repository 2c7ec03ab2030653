"""Tools, calls to them, and the rules on them."""
