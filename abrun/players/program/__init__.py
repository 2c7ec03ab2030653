"""`--agent`: a user's own program as the player of an experiment."""
