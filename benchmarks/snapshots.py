"""Times `explain` on a folder of many nodes' snapshots, beside Python's own reading of the same JSON. Needs POSIX.

python benchmarks/snapshots.py [--nodes 2000] [--repeats 3]
"""

import argparse
import compileall
import json
import random
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from speed import cudawhy_command, run

import cudawhy
from cudawhy.collect.schedulers.saving import save_all
from cudawhy.model.machine import (
    BusDevice,
    DeviceFile,
    DriverLibrary,
    Gpu,
    Host,
    Interpreter,
    KernelLine,
    KernelLog,
    KernelView,
    Machine,
    Module,
    Node,
    Package,
    Request,
    ToolOutput,
)

ADDRESSES = [f"0000:{0x18 + index * 0x1B:02x}:00" for index in range(8)]
CARD, DRIVER, SITE = "NVIDIA H100 80GB HBM3", "580.65.06", "/opt/venv/lib/python3.12/site-packages"
OTHER_PACKAGES = 200
AT_BOOT = (
    "nvidia: loading out-of-tree module taints kernel.",
    "nvidia-nvlink: Nvlink Core is being initialized, major device number 508",
    f"NVRM: loading NVIDIA UNIX Open Kernel Module for x86_64  {DRIVER}  Release Build",
    "nvidia-uvm: Loaded the UVM driver, major device number 506.",
    *(f"nvidia {address}.0: enabling device (0140 -> 0142)" for address in ADDRESSES),
)
ONLY_PARSING = (
    "import json, pathlib, sys\nfor file in pathlib.Path(sys.argv[1]).iterdir(): json.loads(file.read_text())"
)


def node_called(name: str, chance: random.Random, count: int = 8, torch: str = "2.8.0", xid: str = "") -> Machine:
    """What differs between real nodes differs here: identifiers, free memory, and the ages of the kernel's lines."""
    in_cuda = [Gpu(index, 0, address, CARD, (9, 0), 0) for index, address in enumerate(ADDRESSES[:count])]
    in_nvml = [
        replace(gpu, uuid=f"GPU-{chance.getrandbits(128):032x}", memory=80 << 30, free_memory=chance.getrandbits(36))
        for gpu in in_cuda
    ]
    uptime = chance.uniform(1e5, 1e7)
    lines = [KernelLine(text, uptime) for text in AT_BOOT] + ([KernelLine(xid, 600)] if xid else [])
    installed = {"torch": torch, "nvidia-nccl-cu12": "2.27.3"} | {f"other{n}": "1.0" for n in range(OTHER_PACKAGES)}
    return Machine(
        Request(expect_gpus=8, trial=False),
        "2026-03-01T14:00:00Z",
        Host(name, processor="x86_64", kernel="6.8.0-45-generic"),
        Interpreter("/opt/venv/bin/python", "3.12.3", "/opt/venv", "/usr", path=(SITE,)),
        KernelView(
            tuple(BusDevice(address, id="2330", driver="nvidia") for address in ADDRESSES),
            ("nvidia", "nvidia_uvm"),
            DRIVER,
            gpus=tuple(ADDRESSES),
            device_files=tuple(DeviceFile(f"/dev/nvidia{ending}") for ending in ("ctl", "-uvm", *range(8))),
        ),
        KernelLog("dmesg", tuple(lines)),
        DriverLibrary("libnvidia-ml.so.1", status=0, version=DRIVER, gpus=tuple(in_nvml)),
        DriverLibrary("libcuda.so.1", status=0, version="13.0", gpus=tuple(in_cuda)),
        ToolOutput("nvidia-smi -L", "\n".join(f"GPU {gpu.index}: {CARD} (UUID: {gpu.uuid})" for gpu in in_nvml), 0),
        ToolOutput("dcgmi health --check", "| Overall Health | Healthy |", 0),
        modules=(Module("torch", f"{SITE}/torch", f"{torch}+cu128", "12.8"),),
        packages=tuple(Package(*pair, f"{SITE}/{'-'.join(pair)}.dist-info", "pip") for pair in installed.items()),
        node=Node(name, "ray", advertised=8),
    )


def write_cluster(folder: Path, count: int) -> dict[str, str]:
    """Gives the cause that is to be found on each bad node."""
    chance, names = random.Random(0), [f"gpu{number:05}" for number in range(count)]
    machines = {name: node_called(name, chance) for name in names}
    sick, odd, hung = chance.sample(names, 3)
    xid = f"NVRM: Xid (PCI:{ADDRESSES[7]}): 119, pid=812, Timeout after 6s of waiting for RPC response from GPU7 GSP!"
    machines[sick] = node_called(sick, chance, count=7, xid=xid)
    machines[odd] = node_called(odd, chance, torch="2.7.1")
    machines[hung] = Machine(node=Node(hung, "ray", timeout=120, silence="hung"))
    save_all(list(machines.values()), str(folder))
    return {sick: "gpu-firmware-failure", odd: "library-conflict", hung: "node-lost"}


def measure(count: int, repeats: int) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        expected = write_cluster(Path(scratch), count)
        megabytes = sum(file.stat().st_size for file in Path(scratch).iterdir()) / 1e6
        commands = cudawhy_command("explain", scratch), [sys.executable, "-c", ONLY_PARSING, scratch]
        best, peer = map(min, zip(*([run(command) for command in commands] for _ in range(repeats)), strict=True))
    answer = json.loads(best.output)
    found = {finding["host"]: finding["cause"] for finding in answer["findings"]}
    if found != expected or len(answer["nodes"]) != count:
        raise SystemExit(f"expected {expected}, got {found} on {len(answer['nodes'])} nodes")
    print(
        f"{count:6,} snapshots, {megabytes:4.0f} MB   cudawhy {best.seconds:6.2f} s {best.megabytes:4.0f} MB   "
        f"json.loads {peer.seconds:5.2f} s   ratio {best.seconds / peer.seconds:5.1f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=2000)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    if arguments.nodes < 50 or arguments.repeats < 1:
        parser.error("--nodes takes 50 or more, and --repeats 1 or more")
    compileall.compile_dir(Path(cudawhy.__file__).parent, quiet=1)  # as pip does when it installs
    for count in (arguments.nodes // 10, arguments.nodes):
        measure(count, arguments.repeats)


if __name__ == "__main__":
    main()
