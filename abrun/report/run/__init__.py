"""What is said of a run: in the terminal, in its report and at the merge gate."""
