"""File formats, read into a Volume."""
