"""Image processing and the phantom. Arrays in, arrays out."""
