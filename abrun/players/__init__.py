"""Who plays an episode: abrun's own loop, or the user's program."""
