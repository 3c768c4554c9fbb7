"""`cudawhy compat`: a combination that need not be installed."""
