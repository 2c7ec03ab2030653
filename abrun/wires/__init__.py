"""One codec for each provider's format. Routes, the gateway and log readers all use these."""
