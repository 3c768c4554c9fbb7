"""Sends the probe to every node through Ray, Slurm or Kubernetes, and gathers the snapshots."""
