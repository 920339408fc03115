"""Step 4: split the patients into folds."""
