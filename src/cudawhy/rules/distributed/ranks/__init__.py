"""A job of many ranks: which logs belong to it, who ran where, and who failed first."""
