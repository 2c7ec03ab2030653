"""A run's evidence: the tape, cassettes and the run's folder."""
