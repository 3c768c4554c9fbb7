"""Stands in for every node's kubelet and container runtime: runs a pod's command as a process, and serves its log.

Of a pod it heeds the node, requests, tolerations, image, command, variables, capabilities and deadline. It isolates
nothing.
"""

import os
import signal
import ssl
import subprocess
import threading
import time
import urllib.error
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

ABSENT_IMAGE = "no-such-image"


class Kubelets:
    def __init__(self, cluster):
        self.cluster, self.nodes = cluster, {}
        self.seen = []  # every pod, as the API server had it
        self.without_runtime, self.without_logs, self.asleep = set(), set(), set()  # names of nodes
        self.as_on_gke = set()  # only a pod that asks for GPUs gets the driver
        self.full = set()  # all that they offer is taken
        self._running, self._logs, self._taints = {}, {}, {}
        self._stop = threading.Event()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), self._handler())
        secure = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        secure.load_cert_chain(cluster.certificate, cluster.key)
        self._server.socket = secure.wrap_socket(self._server.socket, server_side=True)
        self._threads = [threading.Thread(target=job) for job in (self._sync, lambda: self._server.serve_forever(0.05))]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *error):
        self._stop.set()
        self._server.shutdown()
        for thread in self._threads:
            thread.join()
        self._server.server_close()
        for name in list(self._running):
            self._kill(name)
        self.cluster.call("DELETE", "/api/v1/nodes")

    def _handler(self):
        logs = self._logs

        class Logs(BaseHTTPRequestHandler):
            def do_GET(self):  # /containerLogs/NAMESPACE/POD/CONTAINER
                log = logs.get(self.path.split("/")[3])
                self.send_response(200 if log else 500)
                self.end_headers()
                self.wfile.write(log.read_bytes() if log else b"the log is gone")

            def log_message(self, *words):
                pass

        return Logs

    def register(self, name, node=None, gpus=8, offered=None, ready="True", labels=None, **spec):
        counts = [
            {"nvidia.com/gpu": str(count)} if gpus else {} for count in (gpus, gpus if offered is None else offered)
        ]
        status = {
            "capacity": {"cpu": "8", **counts[0]},
            "allocatable": {"cpu": "8", **counts[1]},
            "conditions": [{"type": "Ready", "status": ready, "reason": "AsTheTestSays"}],
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": self._server.server_port}},
        }
        self.cluster.make("/api/v1/nodes", name, metadata={"labels": labels or {}}, spec=spec, status=status)
        self.nodes[name], self._taints[name] = node, spec.get("taints", ())

    def _sync(self):
        while not self._stop.wait(0.1):
            pods = {pod["metadata"]["name"]: pod for pod in self.cluster.items("/api/v1/pods")}
            for name in self._running.keys() - pods.keys():
                self._kill(name)
            known = {pod["metadata"]["uid"] for pod in self.seen}
            for name, pod in pods.items():
                with suppress(urllib.error.HTTPError):  # it has been deleted since
                    if pod["metadata"]["uid"] not in known:
                        self.seen.append(pod)
                        self._start(name, pod)
                    elif name in self._running:
                        self._look_after(name, pod)

    def _start(self, name, pod):
        node, container = self.nodes.get(pod["spec"]["nodeName"]), pod["spec"]["containers"][0]
        if node is None or node.name in self.asleep:
            return
        if reason := self._refusal(pod["spec"]):
            return self._set_status(pod, {"phase": "Failed", "reason": reason})
        if container["image"] == ABSENT_IMAGE:
            message = f'Back-off pulling image "{ABSENT_IMAGE}"'
            return self._report(pod, "Pending", waiting={"reason": "ImagePullBackOff", "message": message})
        program, *arguments = container["command"]
        if program != "python3":
            message = f'exec: "{program}": executable file not found in $PATH'
            return self._report(pod, "Failed", terminated={"reason": "StartError", "message": message, "exitCode": 128})
        log = node.folder / f"{name}.log"
        with log.open("wb") as file:
            command = ["/bin/sh", "-c", node.script(self._inside(node, name, container)), "sh", *arguments]
            process = subprocess.Popen(command, env={}, stdout=file, stderr=file, start_new_session=True)
        self._running[name] = process, time.monotonic()
        if node.name not in self.without_logs:
            self._logs[name] = log
        self._report(pod, "Running", running={})

    def _refusal(self, spec):
        """A kubelet judges even a pod that no scheduler placed (pkg/kubelet/lifecycle/predicate.go)."""
        for name, amount in spec["containers"][0]["resources"].get("requests", {}).items():
            if spec["nodeName"] in self.full and amount != "0":
                return f"OutOf{name}"
        tolerated = {one.get("key") for one in spec["tolerations"]}
        keys = {taint["key"] for taint in self._taints[spec["nodeName"]] if taint["effect"] == "NoExecute"}
        return "TaintToleration" if keys - tolerated and None not in tolerated else None

    def _inside(self, node, name, container):
        """A pod sees its host's /proc and /sys. The driver and the kernel log it must be given."""
        asked = {one["name"]: one["value"] for one in container["env"]}
        root = node.folder / name
        (root / "dev").mkdir(parents=True)
        variables = node.variables | asked | {"CUDAWHY_HOST_ROOT": str(root), "KUBERNETES_SERVICE_HOST": "127.0.0.1"}
        shown = [node.root / "proc", node.root / "sys"]
        given = int(container["resources"]["limits"].get("nvidia.com/gpu", 0))
        if given and node.name not in self.without_runtime:  # as GKE's device plugin does it
            (root / "usr/local/nvidia").mkdir(parents=True)
            (root / "usr/local/nvidia/lib64").symlink_to(variables.pop("LD_LIBRARY_PATH"))
            variables["FAKE_COUNT"] = str(min(given, int(variables["FAKE_COUNT"])))
            shown += [node.root / f"dev/nvidia{name}" for name in ("ctl", "-uvm", *range(given))]
        elif asked.get("NVIDIA_VISIBLE_DEVICES") == "all" and node.name not in self.without_runtime | self.as_on_gke:
            shown += node.root.glob("dev/nvidia*")
        else:
            variables.pop("LD_LIBRARY_PATH", None)
        rights = container["securityContext"]
        if "SYSLOG" in rights["capabilities"].get("add", ()) and rights["runAsUser"] == 0:
            shown.append(node.root / "dev/kmsg")
        for path in shown:
            (root / path.relative_to(node.root)).symlink_to(path)
        return variables

    def _look_after(self, name, pod):
        process, since = self._running[name]
        if time.monotonic() - since > pod["spec"]["activeDeadlineSeconds"] or process.poll() is not None:
            self._kill(name)
            code = 128 - process.returncode if process.returncode < 0 else process.returncode
            ended = {"exitCode": code, "reason": "Error" if code else "Completed"}
            self._report(pod, "Failed" if code else "Succeeded", terminated=ended)

    def _kill(self, name):
        process, _ = self._running.pop(name)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    def _report(self, pod, phase, **state):
        container = pod["spec"]["containers"][0]
        own = {"name": container["name"], "image": container["image"], "imageID": "", "ready": False, "restartCount": 0}
        self._set_status(pod, {"phase": phase, "containerStatuses": [{**own, "state": state}]})

    def _set_status(self, pod, status):
        metadata = pod["metadata"]
        path = f"/api/v1/namespaces/{metadata['namespace']}/pods/{metadata['name']}/status"
        self.cluster.call("PATCH", path, {"status": status})
