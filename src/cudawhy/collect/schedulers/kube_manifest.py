"""The pod that carries the probe to one node."""

import math
from typing import Any

from cudawhy.collect.schedulers import protocol
from cudawhy.collect.schedulers.kube_nodes import GPU
from cudawhy.collect.schedulers.options import Options

IMAGE = "python:3.12-slim"
ANY_RUN = {"app.kubernetes.io/name": "cudawhy-preflight"}
RUN = "app.kubernetes.io/instance"
CONTAINER = "probe"
_NOBODY = 65534
_SPARE_SECONDS = 30


def manifest(
    order: Options, run: str, index: int, node: str, namespace: str, runtime_class: str | None, probe: str, gpus: int
) -> dict[str, Any]:
    variables = {
        # NVIDIA's runtime then shows it every GPU, though it asks for none.
        **({} if gpus else {"NVIDIA_VISIBLE_DEVICES": "all"}),
        "NVIDIA_DRIVER_CAPABILITIES": "compute,utility",
        protocol.VARIABLE: probe,
    }
    limits = {"cpu": "1", "memory": "2Gi", **({GPU: str(gpus)} if gpus else {})}
    container = {
        "name": CONTAINER,
        "image": order.image or IMAGE,
        "command": [order.python or "python3", *protocol.ARGUMENTS],
        "env": [{"name": name, "value": value} for name, value in variables.items()],
        # Requests of 0 fit on a full node. Left out, they would be as large as the limits, which a quota asks for.
        "resources": {"requests": {"cpu": "0", "memory": "0"}, "limits": limits},
        "securityContext": _privileges(order.kernel_log),
    }
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": f"cudawhy-{run}-{index}", "namespace": namespace, "labels": {**ANY_RUN, RUN: run}},
        "spec": {
            "nodeName": node,  # past the scheduler
            "tolerations": [{"operator": "Exists"}],
            **({"runtimeClassName": runtime_class} if runtime_class else {}),
            "restartPolicy": "Never",
            "activeDeadlineSeconds": math.ceil(order.timeout) + _SPARE_SECONDS,  # in case this process is killed
            "terminationGracePeriodSeconds": 1,
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "containers": [container],
        },
    }


def _privileges(kernel_log: bool) -> dict[str, Any]:
    """Only root keeps an added capability. With SYSLOG, the default seccomp profile allows syslog(2)."""
    return {
        "runAsUser": 0 if kernel_log else _NOBODY,
        "runAsNonRoot": not kernel_log,
        "allowPrivilegeEscalation": False,
        "readOnlyRootFilesystem": True,
        "capabilities": {"drop": ["ALL"], **({"add": ["SYSLOG"]} if kernel_log else {})},
        "seccompProfile": {"type": "RuntimeDefault"},
    }
