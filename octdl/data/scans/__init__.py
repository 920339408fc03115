"""Step 2: decode the scans, find their surfaces and keep both in a cache."""
