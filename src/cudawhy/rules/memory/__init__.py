"""Memory that runs out: the GPU's, the host's, and /dev/shm."""
