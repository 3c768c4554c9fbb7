"""How many examples a property test tries."""

import os

from hypothesis import settings

_QUICK = 5  # times fewer


def examples(count):
    """All of them where CUDAWHY_ALL_EXAMPLES is set, as in CI."""
    return settings(max_examples=count if os.environ.get("CUDAWHY_ALL_EXAMPLES") else count // _QUICK)
