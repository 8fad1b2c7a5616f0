"""`jaxrl schedule`, `tune` and `place`: a cluster's jobs under several schedulers."""
