"""`abrun bench guard-hop`: what the hop through the gateway costs."""
