"""The command line within the test's own process, which spares the start of a Python."""

import io
import os
from contextlib import redirect_stderr, redirect_stdout
from subprocess import CompletedProcess
from unittest import mock

from cudawhy.cli.main import main


def cudawhy_says(*words):
    """No variable of the tester's shell has a say."""
    words, output, errors = [str(word) for word in words], io.StringIO(), io.StringIO()
    with mock.patch.dict(os.environ, clear=True), redirect_stdout(output), redirect_stderr(errors):
        return CompletedProcess(words, main(words), output.getvalue(), errors.getvalue())
