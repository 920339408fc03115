"""Step 2: plan the fits that the jobs ask for, and run them."""
