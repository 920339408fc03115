"""The interface that all methods share, and the methods."""
