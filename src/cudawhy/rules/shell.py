"""Words the steps of a fix for the user's shell, installer and interpreter."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from cudawhy.knowledge.tables import Version, dotted
from cudawhy.model.steps import Install, Step

_ENVIRONMENT = "torch-gpu"
_OLDEST_PYTHON_OF_UV = (3, 8)
_MANAGED = "This Python belongs to the system, so pip needs the last flag. A virtual environment is safer."
_RUNS_PYTHON = re.compile(r"((?:env -u \w+ |compute-sanitizer )?)(?:uv run --no-sync )?python ")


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

    def for_python(self, python: Version) -> "Shell":
        """The shell in which a new environment with that Python is made and used."""
        installer = "conda" if python < _OLDEST_PYTHON_OF_UV else self.installer
        return Shell(self.terminal.kind, installer, self.system, conda=self.conda)

    def worded(self, steps: Iterable[Step]) -> tuple[Step, ...]:
        """A step that is already worded, as for another machine, stays as it is."""
        worded, warning = [], f" {_MANAGED}"
        for step in steps:
            if step.interpreter is None:
                shell, text = self._for(step), step.text
                if shell._needs_force(step):
                    text, warning = text + warning, ""
                step = replace(step, text=text, command=self.command(step), interpreter=shell.python or "python")
            worded.append(step)
        return tuple(worded)

    def command(self, step: Step) -> str | None:
        shell = self._for(step)
        if not step.in_shell:
            return step.command
        if step.command is None:
            return shell._setting(step.variables, step.first_on_path) if step.variables else None
        parts = [f"cd {shell.word(step.folder)}"] if step.folder else []
        command = shell.aimed(step.command) + " --break-system-packages" * shell._needs_force(step)
        if shell.terminal.kind == "powershell":
            line = "; ".join([*parts, *filter(None, [shell.terminal._setting(step.variables)]), command])
        else:
            line = " && ".join([*parts, "".join(f'{name}="{to}" ' for name, to in step.variables.items()) + command])
        if shell.kind != "notebook":
            return line
        if not shell.python and line.startswith(("python -m pip ", f"{shell.conda} ")):
            return "%" + line.removeprefix("python -m ")
        return f"!{line}"

    def aimed(self, command: str) -> str:
        """Makes the program that the command starts with act on the job's interpreter."""
        if command.startswith("{pip} "):
            command = self._pip(command.removeprefix("{pip} "))
        if start := re.match(r"conda (\w+) ", command):
            changes = self.prefix and start[1] in ("install", "remove", "update")
            place = f"-p {self.word(self.prefix)} " if changes else ""
            return f"{self.conda} {start[1]} {place}{command[start.end() :]}"
        if self.python and (start := _RUNS_PYTHON.match(command)):
            return f"{start[1]}{self.program(self.python)} {command[start.end() :]}"
        start = re.match(r"uv pip \w+|cudawhy (?:check|run)\b", command)
        if self.python and start and "--python" not in command:
            return f"{start[0]} --python {self.word(self.python)}{command[start.end() :]}"
        return command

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

    def new_environment(self, python: Version, reason: str) -> list[Step]:
        name, shell = dotted(python), self.for_python(python)
        text, scripts = f"Make an environment with Python {name}: {reason}.", f"{_ENVIRONMENT}/bin"
        scripts = f"{_ENVIRONMENT}/Scripts" if self.system == "windows" else scripts
        script = "activate.ps1" if shell.installer == "uv" else "Activate.ps1"
        activate = f"./{scripts}/{script}" if shell.kind == "powershell" else f"source {scripts}/activate"
        if shell.installer == "conda":
            make = f"conda create -y -n {_ENVIRONMENT} -c conda-forge python={name} pip"
            activate = f"conda activate {_ENVIRONMENT}"
        elif shell.installer == "uv":
            make = f"uv venv --python {name} {_ENVIRONMENT}"
        else:
            make = f"{'py -' if self.system == 'windows' else 'python'}{name} -m venv {_ENVIRONMENT}"
            text += " If you lack it, uv or conda gets it without root."
        text = f"In a terminal: {text}" if self.kind == "notebook" else text
        return [Install(text, make, new_python=python), Install("Activate it.", activate, new_python=python)]

    def _for(self, step: Step) -> "Shell":
        return self.for_python(step.new_python) if step.new_python else self.terminal if step.terminal else self

    def _needs_force(self, step: Step) -> bool:
        return self.managed and isinstance(step, Install) and (step.command or "").startswith("{pip} ")

    def _pip(self, arguments: str) -> str:
        if self.installer != "uv":
            return f"python -m pip {arguments}"
        # uv stops at the first index that has a package, and PyTorch's has old copies of many.
        strategy = " --index-strategy unsafe-best-match" if arguments.startswith("install -r ") else ""
        return f"uv pip {arguments.replace('uninstall -y', 'uninstall')}{strategy}"

    def _setting(self, variables: Mapping[str, str | None], first_on_path: str = "") -> str:
        """One line that sets them all. A value may begin with $CONDA_PREFIX."""
        values = {name: value for name, value in variables.items() if value is not None}
        if len(values) < len(variables):
            unset = {
                "bash": "unset {}",
                "powershell": "Remove-Item Env:{}",
                "notebook": "import os; os.environ.pop('{}')",
            }
            return "; ".join(map(unset[self.kind].format, variables))
        ahead = first_on_path and first_on_path + (";" if self.system == "windows" else ":")
        if self.kind == "notebook":
            return _setting_in_a_cell(values, ahead)
        if self.kind == "powershell":
            values |= {"PATH": f"{ahead}$env:PATH"} if ahead else {}
            line = "; ".join(f'$env:{name} = "{value}"' for name, value in values.items())
            return line.replace("$CONDA_PREFIX", "$env:CONDA_PREFIX")
        words = [f"{name}={_quoted(value)}" for name, value in values.items()]
        # Git Bash wants a PATH in its own form, and torch finds nvcc through CUDA_HOME.
        words += [f'PATH="{ahead}$PATH"'] if ahead and self.system != "windows" else []
        return f"export {' '.join(words)}"


def _setting_in_a_cell(values: Mapping[str, str], ahead: str) -> str:
    if len(values) == 1 and not ahead and "$" not in str(values):
        return "%env " + "".join(f"{name}={value}" for name, value in values.items())
    words = [f"{name}={value!r}" for name, value in values.items()]
    words += [f"PATH={ahead!r} + os.environ['PATH']"] if ahead else []
    return f"import os, sys; os.environ.update({', '.join(words)})".replace("'$CONDA_PREFIX'", "sys.prefix")


def _quoted(value: str) -> str:
    return value if re.fullmatch(r"[\w/.:+-]+", value) else f'"{value}"'
