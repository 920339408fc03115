"""Aggregation, thresholds and metrics. They read scores and know no method."""
