"""The protocols that everything else is written against, and the loops that step an env."""
