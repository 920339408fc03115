"""Exporting a study's method, and scoring new scans with it."""
