"""The database through which servers, explorers and a trainer work together."""
