"""Which values each operator accepts. docs/run.md has the ranges, and where CUDA's kernels differ from the CPU's."""

from . import indexing, losses, sampling
from .fault import CHECKS

__all__ = ["CHECKS", "indexing", "losses", "sampling"]
