"""Real schedulers on loopback, for the tests marked `real_cluster`."""
