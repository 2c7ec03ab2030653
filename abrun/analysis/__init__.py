"""From evidence to figures: metrics, contrasts and statistics."""
