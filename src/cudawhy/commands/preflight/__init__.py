"""`cudawhy preflight`: every node of a cluster."""
