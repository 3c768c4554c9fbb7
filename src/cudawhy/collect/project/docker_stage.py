"""Follows the commands of a Dockerfile's stage that install packages."""

import os
import re
from copy import copy
from dataclasses import replace

from cudawhy.collect.project.conda import channel, conda_pin, python_among
from cudawhy.collect.project.files import File, open_file, quoted
from cudawhy.collect.project.pip import PipRun, Word, unread_note
from cudawhy.collect.project.shell import Token, commands
from cudawhy.model.facts import Setting, Topic
from cudawhy.model.pins import Index, Pin, Project, Request, Role, Spot, Syntax, Tool, Variant

_MOST_REQUESTS = 200
_MOST_WORDS = 2000
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_PREFIX = re.compile(r"--mount=.*|--network=.*|--security=.*|sudo|env|export|exec|time|then|else|do|if|!|\{|-[EH]")
_VARIABLE_ROLES = {
    "INDEX_URL": Role.MAIN,
    "DEFAULT_INDEX": Role.MAIN,
    "EXTRA_INDEX_URL": Role.EXTRA,
    "INDEX": Role.EXTRA,
    "FIND_LINKS": Role.LINKS,
}
_SYSTEM_PACKAGES = (
    (re.compile(r"(?:cuda-toolkit|cuda-nvcc|cuda)-(\d+)-(\d)(?:=.*)?"), Topic.TOOLKIT, "{}.{}"),
    (re.compile(r"(?:gcc|g\+\+|gcc-toolset|devtoolset)-(\d+)(?:=.*)?"), Topic.COMPILER, "gcc-{}"),
    (re.compile(r"cuda-compat.*"), Topic.PACKAGE, "cuda-compat"),
)


class Stage:
    def __init__(self, file: File, base: Variant) -> None:
        self.variables: dict[str, str] = {}
        self.copies: list[tuple[str, str]] = []
        self.anchors: dict[str, Spot] = {}
        self.manifest: Project | None = None
        self._label = ""
        self._file = file
        self._requests, self._python, self._notes = list(base.requests), base.python, list(base.notes)
        self._settings = {setting.topic: setting for setting in base.settings}
        self._assigned: dict[str, int] = {}
        self._channels: list[Index] = []

    def child(self) -> "Stage":
        child = copy(self)
        vars(child).update({name: copy(value) for name, value in vars(self).items() if name != "_file"})
        return child

    def variant(self) -> Variant:
        settings = tuple(self._settings.values())
        return Variant(tuple(self._requests), self._label, self._python, settings, tuple(dict.fromkeys(self._notes)))

    def end_instruction(self, line: int) -> None:
        self._requests = [it if it.last_line else replace(it, last_line=line) for it in self._requests]

    def take_packages(self, other: "Stage") -> None:
        self._requests = list(dict.fromkeys(self._requests + other._requests))
        self._notes += other._notes
        self._settings = other._settings | self._settings
        self._python = self._python or other._python
        self.manifest, self._label = self.manifest or other.manifest, self._label or other._label
        self.anchors = other.anchors | self.anchors

    def assign(self, word: Token) -> None:
        name, _, value = word.value.partition("=")
        self.variables[name], self._assigned[name] = value, word.line
        if name == "TORCH_CUDA_ARCH_LIST" and value and "$" not in value:
            self._note(word, Topic.EXTENSION_ARCHS, quoted(value))

    def run(self, text: str, line: int, depth: int = 0) -> None:
        before = dict(self.variables)
        open_branches = 0
        for words in commands(text, line, self.variables):
            open_branches += (words[0].value in ("if", "case")) - (words[0].value in ("fi", "esac"))
            self.run_words(words, Syntax.WORD, depth)
            if open_branches and any("torch" in word.value for word in words):
                self._notes.append(f"The command on line {line} branches, and every branch was read as if it ran.")
        self.variables.clear()
        self.variables.update(before)

    def run_words(self, words: list[Token], syntax: Syntax, depth: int = 0) -> None:
        if len(self._requests) > _MOST_REQUESTS:
            raise self._file.error(words[0].line, f"more than {_MOST_REQUESTS} commands install packages")
        if len(words) > _MOST_WORDS:
            raise self._file.error(words[0].line, f"a command of more than {_MOST_WORDS} words")
        while words and (_ASSIGNMENT.match(words[0].value) or _PREFIX.fullmatch(words[0].value)):
            if _ASSIGNMENT.match(words[0].value):
                self.assign(words[0])
            words = words[1:]
        names = [word.value.rpartition("/")[2] for word in words]
        if not names or names[0] in ("echo", "printf"):
            return
        if names[0] in ("sh", "bash") and len(words) > 2 and re.fullmatch(r"-\w*c", names[-2]) and depth < 3:
            script = words[-1]
            # The text as written keeps the lines.
            is_plain = script.written[0] == script.written[-1] in ("'", '"') and '\\"' not in script.written
            self.run(script.written[1:-1] if is_plain else script.value, script.line, depth + 1)
        else:
            self._command(words, names, syntax)

    def _command(self, words: list[Token], names: list[str], syntax: Syntax) -> None:
        spotted = [(word.value, self._file.spot(word.line, word.written, syntax)) for word in words]
        pip = next((place for place, name in enumerate(names) if re.fullmatch(r"(-m)?pip[\d.]*", name)), None)
        if pip is not None and (verb := _verb(names, pip, "install", "uninstall", "sync", "wheel")):
            self._pip(Tool.UV if "uv" in names[:pip] else Tool.PIP, names, verb, spotted[verb + 1 :])
        elif names[0] in ("conda", "mamba", "micromamba"):
            self._conda(names, spotted)
        elif names[0] in ("apt", "apt-get", "dnf", "yum") and "install" in names:
            self._system_packages(words)
        elif re.search(r"(^| )(uv sync|poetry (install|sync))\b", " ".join(names)):
            self._project(names, spotted[0][1])
        elif names[:2] == ["uv", "venv"] and (python := re.search(r"(?:--python|-p)[ =](3\.\d\d?)", " ".join(names))):
            self._python = Pin(replace(spotted[0][1], written=""), "python", f"=={python[1]}.*")
        elif pip is not None and "config" in names and "set" in names[:-2]:
            name = "PIP_" + names[-2].rpartition(".")[2].upper().replace("-", "_")
            self.anchors[name] = replace(spotted[-1][1], written=quoted(words[-1].value))

    def _note(self, word: Token, topic: Topic, value: str) -> None:
        self._settings[topic] = Setting(self._file.origin(word.line), topic, value)

    def _system_packages(self, words: list[Token]) -> None:
        for word in words:
            for pattern, topic, template in _SYSTEM_PACKAGES:
                if package := pattern.fullmatch(word.value):
                    self._note(word, topic, template.format(*package.groups()))

    def _pip(self, tool: Tool, names: list[str], verb: int, words: list[Word]) -> None:
        run = PipRun(Tool.UNINSTALL if names[verb] == "uninstall" else tool, self._locate)
        run.command(words)
        inherited = []
        for suffix, role in _VARIABLE_ROLES.items():
            name = f"{tool.name}_{suffix}"
            if name in self.variables:
                spots = [self._file.spot(self._assigned[name], url) for url in self.variables[name].split()]
            else:
                spots = [self.anchors[name]] if name in self.anchors else []
            inherited += [Index(replace(spot, syntax=Syntax.STRING), spot.written, role) for spot in spots]
        run.indexes[:0] = inherited
        self._requests.append(run.request())
        self._notes += run.notes
        if not self._python and (python := re.fullmatch(r"(?:python|pip)(3\.\d\d?)", names[0])) and words:
            self._python = Pin(replace(words[0][1], written=""), "python", f"=={python[1]}.*")

    def _conda(self, names: list[str], words: list[Word]) -> None:
        verb = _verb(names, 0, "install", "create", "update", "config", "remove", "uninstall")
        pins: list[Pin] = []
        channels: list[Index] = []
        remaining = iter(words[verb + 1 :] if verb else ())
        for word, spot in remaining:
            option, _, value = word.partition("=") if word.startswith("--") else (word, "", "")
            if re.fullmatch(r"-[cfnp]|--(channel|file|name|prefix|solver|add|prepend|append)", option) and not value:
                value, spot = next(remaining, ("", spot))
            if option in ("-c", "--channel"):
                channels.append(channel(value, spot))
            elif value == "channels":
                place = len(self._channels) if option == "--append" else 0
                self._channels.insert(place, channel(*next(remaining, ("", spot))))
            elif option in ("-f", "--file"):
                self._environment(value, spot)
            elif re.match(r"\w", word):
                with self._file.blaming(spot.origin.line or 1):
                    pins.append(conda_pin(word, spot))
        if names[verb] in ("remove", "uninstall"):
            self._requests.append(Request(Tool.UNINSTALL, tuple(pins)))
        elif pins and names[verb] != "config":
            self._requests.append(Request(Tool.CONDA, tuple(pins), (*channels, *self._channels)))
            self._python = python_among(pins) or self._python

    def _environment(self, name: str, spot: Spot) -> None:
        from cudawhy.collect.project.conda_environment import read_environment

        path = self._locate(name) if name.endswith((".yml", ".yaml")) else None
        if path is None:
            self._notes.append(unread_note(name, spot))
            return
        project = read_environment(open_file(path))
        variant = project.variants[0]
        self._requests += variant.requests
        self._python = variant.python or self._python
        self.anchors |= project.anchors

    def _project(self, names: list[str], spot: Spot) -> None:
        from cudawhy.collect.project.pyproject import read_pyproject
        from cudawhy.collect.project.uv_lock import read_lock

        lock, manifest = self._locate("uv.lock") if "uv" in names else None, self._locate("pyproject.toml")
        options = re.findall(r"(?:--(extra|group)s?|(-E)|--with)[ =](\S+)", " ".join(names))
        if manifest is None or any("$" in name for _, _, name in options):
            self._notes.append(f"Line {spot.origin.line} installs a project's own pins: check that project's file.")
            return
        self.manifest = read_pyproject(open_file(manifest))
        project = read_lock(open_file(lock)) if lock else self.manifest
        labels = {f"{kind or ('extra' if short else 'group')} {name}" for kind, short, name in options}
        variant = next((variant for variant in project.variants if variant.label in labels), project.variants[0])
        self._requests += [replace(request, flags=request.flags | {"project"}) for request in variant.requests]
        self._label = variant.label

    def _locate(self, name: str) -> str | None:
        """The file on this side of a COPY. The build's context is taken to be this folder or one just above."""
        if "://" in name or "$" in name:
            return None
        parts = [part for part in name.split("/") if part not in ("", ".", "..")]
        tails = ["/".join(parts[start:]) for start in range(len(parts))][-8:]
        names = []
        for source, target in reversed(self.copies[-_MOST_REQUESTS:]):
            if tails and tails[-1] in (os.path.basename(target), os.path.basename(source)):
                names.append(source)
            else:
                names += [f"{source}/{tail}" for tail in tails]
        is_deep = "docker" in os.path.basename(os.path.abspath(self._file.beside(".."))).lower()
        contexts = ("", "../", "../../")[: 2 + is_deep]
        paths = (self._file.beside(up + name.lstrip("/\\")) for name in (*names, *tails) for up in contexts)
        return next(filter(os.path.exists, paths), None)


def _verb(names: list[str], after: int, *verbs: str) -> int:
    return next((place for place, name in enumerate(names) if place > after and name in verbs), 0)
