"""Keep the manual and the pinned promises in step with the package. Not installed."""
