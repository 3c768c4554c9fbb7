"""One reader for each kind of output. Each takes a passage and yields facts."""
