"""A real cluster's nodes and partitions, and what the jobs of a log ask of them."""
