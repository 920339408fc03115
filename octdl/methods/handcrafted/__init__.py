"""The methods that learn from handcrafted features, and the learning that they need."""
