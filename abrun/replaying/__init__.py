"""Running a recorded experiment again, offline."""
