"""The study folder, and the driver that fills it."""
