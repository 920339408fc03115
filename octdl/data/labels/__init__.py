"""Step 1: read and check the label table."""
