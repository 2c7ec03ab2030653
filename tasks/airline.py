"""Book the cheapest flight and state its price in another currency."""
