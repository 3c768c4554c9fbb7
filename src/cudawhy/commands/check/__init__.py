"""`cudawhy check`: one machine and one environment."""
