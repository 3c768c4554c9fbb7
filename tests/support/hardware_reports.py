"""What nvidia-smi, the kernel and kubectl print of a node, with any field set as a test asks."""

import json

import yaml

RULE = "+" + "-" * 41 + "+" + "-" * 24 + "+" + "-" * 22 + "+\n"
IN_THE_TABLE = {"name": "NVIDIA A100-SXM4-80GB", "ecc": 0, "fan": "N/A", "temp": "31C", "perf": "P0", "power": "52W"}
HUNG = {"name": "ERR!", "ecc": "ERR!", "fan": "ERR!", "temp": "ERR!", "perf": "ERR!", "power": "ERR!", "load": "ERR!"}
IN_THE_REPORT = (
    ("Product Name", "product_name", "NVIDIA A100-SXM4-80GB"),
    ("Addressing Mode", "addressing_mode", "None"),
    ("GPU Recovery Action", "gpu_recovery_action", "None"),
    ("Fan Speed", "fan_speed", "N/A"),
    ("Performance State", "performance_state", "P0"),
    ("HW Thermal Slowdown", "clocks_event_reason_hw_thermal_slowdown", "Not Active"),
    *((f"Other Field {number}", f"other_field_{number}", "N/A") for number in range(150)),
    ("ECC Errors\n        Volatile", "volatile", None),
    ("DRAM Uncorrectable", "dram_uncorrectable", "0"),
    ("Aggregate", "/volatile", None),
    ("SRAM Uncorrectable", "sram_uncorrectable", "3"),
    ("Uncorrectable Error", "remapped_row_unc", "1"),
    ("Pending", "remapped_row_pending", "No"),
    ("GPU Current Temp", "gpu_temp", "31 C"),
    ("Power Draw", "power_draw", "52.00 W"),
    ("Fabric", "fabric", None),
    ("State", "state", "Completed"),
    ("Status", "status", "Success"),
)


def bus(gpu):
    return f"0000:{0x1A + 16 * gpu:02x}:00"


def _bus_id(gpu):
    return f"0000{bus(gpu).upper()}.0"


def table(bad=None, **fields):
    text = "| NVIDIA-SMI 570.86.15              Driver Version: 570.86.15      CUDA Version: 12.8     |\n" + RULE
    for gpu in range(8):
        row = IN_THE_TABLE | {"load": "0%"} | (fields if gpu == bad else {})
        text += (
            "|   {gpu}  {name:<31}On  |   {bus} Off | {ecc:>20} |\n"
            "|{fan:>4} {temp:>5} {perf:>5} {power:>15} /  400W |       4MiB /  81920MiB | {load:>7}      Default |\n"
            "|{blank:41}|{blank:24}|             Disabled |\n"
        ).format(gpu=gpu, bus=_bus_id(gpu), blank="", **row) + RULE
    return text + "\n| Processes:" + " " * 78 + "|\n"


def report(bad=None, **fields):
    """`nvidia-smi -q`. The fields are named by their XML tags."""
    lines = ["==============NVSMI LOG=============="]
    for gpu in range(8):
        lines.append(f"GPU {_bus_id(gpu)}")
        for label, tag, value in IN_THE_REPORT:
            value = fields.get(tag, value) if gpu == bad else value
            lines.append(f"    {label}" if value is None else f"    {label:<38}: {value}")
    return "\n".join(lines) + "\n"


def xml(bad=None, **fields):
    lines = ["<nvidia_smi_log>"]
    for gpu in range(8):
        lines.append(f'\t<gpu id="{_bus_id(gpu)}">')
        for _, tag, value in IN_THE_REPORT:
            value = fields.get(tag, value) if gpu == bad else value
            lines.append(f"\t\t<{tag}>" if value is None else f"\t\t<{tag}>{value}</{tag}>")
    return "\n".join(lines) + "\n"


def query_rows(usual, bad=None, value=None):
    return "".join(f"{gpu}, NVIDIA H100 80GB HBM3, {value if gpu == bad else usual}, {30 + gpu}\n" for gpu in range(8))


def query(column, usual, bad=None, value=None):
    return f"index, name, {column}, temperature.memory\n" + query_rows(usual, bad, value)


def _nodes(offered):
    for number, count in enumerate(offered):
        labels = {f"feature.node.kubernetes.io/cpu-cpuid.F{flag}": "true" for flag in range(120)}
        metadata = {
            "labels": labels | {"nvidia.com/gpu.count": "8"},
            "name": f"gpu-{number:02}",
            "ownerReferences": [{"kind": "NodeClaim", "name": "pool-x7k2p", "uid": "1"}],
        }
        allocatable, capacity = (
            {"cpu": cpu, "hugepages-1Gi": "0", "nvidia.com/gpu": str(gpus), "pods": "110"}
            for cpu, gpus in (("95", count), ("96", 8))
        )
        yield {"kind": "Node", "metadata": metadata, "status": {"allocatable": allocatable, "capacity": capacity}}


def nodes_as_json(offered):
    return json.dumps({"apiVersion": "v1", "items": list(_nodes(offered)), "kind": "List"}, indent=4)


def nodes_as_yaml(offered):
    return yaml.dump({"apiVersion": "v1", "items": list(_nodes(offered))}, Dumper=getattr(yaml, "CDumper", yaml.Dumper))


def nodes_described(offered):
    text = ""
    for node in _nodes(offered):
        text += f"Name:               {node['metadata']['name']}\nRoles:              <none>\nLabels:\n"
        text += "".join(f"{'':20}{label}={value}\n" for label, value in node["metadata"]["labels"].items())
        for heading in ("Capacity", "Allocatable"):
            counts = node["status"][heading.lower()].items()
            text += f"{heading}:\n" + "".join(f"  {name + ':':<20}{count}\n" for name, count in counts)
        text += "Allocated resources:\n  nvidia.com/gpu     4           4\n\n"
    return text


def link_error(code, severity):
    return (
        f"{'NETIR_LINK_EVT' if code == 149 else 'RLW_SRC_TRACK'}  {severity:<8} XC1 i0 Link 04 (0x00000007 0x0000000c)"
    )


def ended_by(code):
    return f"pid=4410, name=python3, Ch 00000009 caused by previous Xid {code}"


def recovery(new, old="None"):
    numbers = (
        "None",
        "GPU Reset Required",
        "Node Reboot Required",
        "Drain P2P",
        "Drain and Reset",
        "Recover IMEX Domain",
    )
    return f"GPU recovery action changed from 0x{numbers.index(old)} ({old}) to 0x{numbers.index(new)} ({new})"


# The immediate action in `xid-catalogue` is RESET_GPU, RESTART_BM, RESTART_VM, or a procedure that may end in one.
RESET_OR_REBOOT = {
    "gpu-needs-reset": (46, 109, 110, 143, 151, 154, 156, 158, 159),
    "gpu-memory-failure": (48, 64, 95, 140),
    "gpu-firmware-failure": (62, 119, 120),
    "gpu-fell-off-bus": (79,),
    "nvlink-failure": (74, 136, 144, 145, 146, 149, 150, 155),
}
