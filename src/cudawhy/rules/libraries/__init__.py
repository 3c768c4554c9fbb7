"""The CUDA libraries that torch loads."""
