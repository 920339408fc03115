"""Step 1: turn a command's settings into jobs."""
