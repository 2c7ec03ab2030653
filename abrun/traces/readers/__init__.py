"""Other programs' logs in the one episode form."""
