"""Packs the probe into one script, so that an interpreter needs neither cudawhy nor sight of its files."""

import json
import os
import sys
from typing import Any, Dict

_PACKAGE = "cudawhy_probe"
# The current folder leaves sys.path first: a project's own json.py or random.py must not run.
_SCRIPT = """\
import sys
if sys.version_info < (3, 6):
    sys.exit("it is Python %d.%d, and 3.6 or later is needed" % sys.version_info[:2])
if sys.path[:1] == [""]:
    del sys.path[0]
import importlib, importlib.util, json
class Importer(object):
    sources = json.loads({sources!r})
    def find_spec(self, name, path=None, target=None):
        if name.split(".")[0] == {package!r}:
            return importlib.util.spec_from_loader(name, self, is_package="." not in name)
    def create_module(self, spec):
        return None
    def exec_module(self, module):
        name = module.__name__.partition(".")[2] or "__init__"
        exec(compile(self.sources[name], "<cudawhy>", "exec"), module.__dict__)
sys.meta_path.insert(0, Importer())
importlib.import_module({package!r} + ".children").leave_with_the_parent({leader!r})
importlib.import_module({package!r} + "." + {module!r}).main(**json.loads({arguments!r}))
"""


def script(module: str, arguments: Dict[str, Any], leader: bool) -> bytes:
    """Calls that module's `main`. Give it to `python -B -` on standard input."""
    sources = json.dumps(_sources())
    return _SCRIPT.format(
        sources=sources, package=_PACKAGE, module=module, leader=leader, arguments=json.dumps(arguments)
    ).encode()


def _sources() -> Dict[str, str]:
    if __name__.startswith(_PACKAGE):  # already packed, and about to start a child of its own
        return dict(vars(type(sys.modules[__name__].__loader__))["sources"])
    folder, sources = os.path.dirname(__file__), {}
    for name in sorted(os.listdir(folder)):
        if name.endswith(".py"):
            with open(os.path.join(folder, name), encoding="utf-8") as file:
                sources[name[:-3]] = file.read()
    return sources
