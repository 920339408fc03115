"""Aggregation, thresholds and metrics. They work on scores and are independent of the method."""
