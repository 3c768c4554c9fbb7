"""What runs inside the user's own Python, where cudawhy is not installed."""
