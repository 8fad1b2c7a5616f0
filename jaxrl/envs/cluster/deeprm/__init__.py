"""The DeepRM benchmark."""
