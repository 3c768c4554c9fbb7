"""Times `port` beside torch's hipify, which also rewrites a tree of CUDA extensions. Needs POSIX and torch.

python benchmarks/port.py [FOLDER] [--copies 100] [--repeats 3]
"""

import argparse
import json
import shutil
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

from speed import cudawhy_command, run

OLD_PROJECTS = Path(__file__).parent.parent / "tests" / "support" / "old_projects"
HIPIFY = (
    "import sys; from torch.utils.hipify.hipify_python import hipify\n"
    "hipify(sys.argv[1], output_directory=sys.argv[1], is_pytorch_extension=True, show_progress=False)"
)


def compose(folder: Path, copies: int) -> None:
    for number in range(copies):
        shutil.copytree(OLD_PROJECTS, folder / f"part{number}")
    for old in folder.rglob("*.old"):
        old.rename(old.with_suffix(""))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="it is copied; default: copies of the tests' projects")
    parser.add_argument("--copies", type=int, default=100)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    if not find_spec("torch"):
        sys.exit("The peer is a part of torch. Install it first.")
    with tempfile.TemporaryDirectory() as scratch:
        original, copy = arguments.folder or Path(scratch, "original"), Path(scratch, "copy")
        if not arguments.folder:
            compose(original, arguments.copies)
        commands = {
            "port --write": cudawhy_command("port", copy, "--write"),
            "hipify": [sys.executable, "-c", HIPIFY, str(copy)],
        }
        for name, command in commands.items():
            runs = []
            for _ in range(arguments.repeats):
                shutil.rmtree(copy, ignore_errors=True)
                shutil.copytree(original, copy, symlinks=True, ignore=shutil.ignore_patterns(".git"))
                runs.append(run(command))
            seconds, megabytes, output, _ = min(runs)
            summary = json.loads(output)["summary"] if name != "hipify" else ""
            print(f"{name:14}{seconds:6.2f} s{megabytes:6.0f} MB  {summary}")


if __name__ == "__main__":
    main()
