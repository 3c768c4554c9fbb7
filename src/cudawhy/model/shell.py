"""The user's shell, installer and interpreter."""

import re
from typing import NamedTuple

_OLDEST_PYTHON_OF_UV = (3, 8)


class Shell(NamedTuple):
    kind: str = "bash"  # or "powershell" or "notebook"
    installer: str = "pip"  # or "uv" or "conda"
    system: str = "linux"
    python: str = ""  # the job's interpreter, where plain `python` may run another
    prefix: str = ""  # its conda environment, likewise
    conda: str = "conda"  # or mamba or micromamba
    managed: bool = False  # pip refuses to change it

    @property
    def terminal(self) -> "Shell":
        """For what a notebook cell cannot do."""
        if self.kind != "notebook":
            return self
        return self._replace(kind="powershell" if self.system == "windows" else "bash")

    def for_python(self, python: tuple[int, ...]) -> "Shell":
        """The shell in which a new environment with that Python is made and used."""
        installer = "conda" if python < _OLDEST_PYTHON_OF_UV else self.installer
        return Shell(self.terminal.kind, installer, self.system, conda=self.conda)

    def word(self, text: str) -> str:
        """A path or name from the machine, as one word that no shell acts on."""
        if re.fullmatch(r"[\w/.][\w/.=+-]*", text, re.ASCII):
            return text
        if self.terminal.kind == "powershell" and re.fullmatch(r"[A-Za-z]:\\[\w\\.+-]*", text, re.ASCII):
            return text  # which cmd takes too
        if self.terminal.kind == "powershell":  # which takes curly quotes for straight ones
            return "'" + re.sub("(['\u2018-\u201b])", r"\1\1", text) + "'"
        return "'" + text.replace("'", "'\\''") + "'"

    def program(self, path: str) -> str:
        """PowerShell runs a quoted path only after its call operator."""
        word = self.word(path)
        return f"& {word}" if self.terminal.kind == "powershell" and word != path else word
