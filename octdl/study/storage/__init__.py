"""The study folder, in which fits are kept."""
