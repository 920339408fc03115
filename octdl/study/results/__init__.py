"""Step 3: turn finished fits into tables and a report."""
