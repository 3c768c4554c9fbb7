"""The life of one preflight's pods: made, awaited, read and deleted."""

import copy
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

from cudawhy.collect.schedulers import protocol
from cudawhy.collect.schedulers.kube_api import WORKERS, Api, ApiError
from cudawhy.collect.schedulers.kube_manifest import RUN
from cudawhy.collect.schedulers.kube_nodes import GPU
from cudawhy.collect.schedulers.kube_pod_result import Pod, is_over, machine_of
from cudawhy.collect.schedulers.options import Options
from cudawhy.model.machine import Machine, Node

_POLL = 0.3
_FOR_THE_LAST_LOGS = 30


class Pods:
    def __init__(self, api: Api, order: Options, run: str, manifests: Mapping[Node, dict[str, Any]]) -> None:
        self._api, self._order, self._manifests = api, order, manifests
        self._selector = f"{RUN}={run}"
        self._pool = ThreadPoolExecutor(WORKERS)
        self._existing: set[str] = set()  # or perhaps existing, as a request may be carried out and not answered
        self._unreachable = False
        self.refusal = ""  # why not one pod could be made
        self.left_behind = ""

    def visit(self, progress: Callable[[str], None]) -> list[Machine]:
        progress(f"making {len(self._manifests):,} pods")
        refusals = dict(zip(self._manifests, self._pool.map(self._create, self._manifests.values()), strict=True))
        if all(refusals.values()):
            self.refusal = self._advised(next(iter(refusals.values())))
        machines = [protocol.silent(node, self._order, "unstarted", why) for node, why in refusals.items() if why]
        waiting = {self._manifests[node]["metadata"]["name"]: node for node, why in refusals.items() if not why}
        reads: dict[Future[Machine], Node] = {}
        deadline = time.monotonic() + self._order.timeout
        while waiting:
            progress(f"waiting for {len(waiting):,} of {len(refusals):,} nodes")
            time.sleep(_POLL + len(waiting) / 500)  # a long list costs the server more
            late = time.monotonic() > deadline
            try:
                pods = {
                    one["metadata"]["name"]: one
                    for one in self._api.items(self._api.pods, labelSelector=self._selector)
                }
            except ApiError:
                if late:
                    raise
                continue
            for name in list(waiting):
                if name not in pods:
                    machines.append(protocol.silent(waiting.pop(name), self._order, "unread", "its pod was deleted"))
                elif late or is_over(pods[name]):
                    node = waiting.pop(name)
                    reads[self._pool.submit(self._read, node, pods[name])] = node
        done, unread = wait(reads, _FOR_THE_LAST_LOGS + len(reads) / WORKERS)
        machines += (read.result() for read in done)
        return machines + [protocol.silent(reads[x], self._order, "unread", "its log did not come") for x in unread]

    def _create(self, manifest: dict[str, Any]) -> str:
        """Gives the reason for a refusal."""
        name = manifest["metadata"]["name"]
        if self._unreachable:
            return "the API server had stopped answering"
        self._existing.add(name)
        try:
            self._api.call("POST", self._api.pods, manifest)
        except ApiError as error:
            self._unreachable |= not error.status
            if error.status == 409:  # an earlier try got through
                return ""
            if 400 <= error.status < 500:
                self._existing.discard(name)
            resources = manifest["spec"]["containers"][0]["resources"]
            if " per Container is " in str(error) and "requests" in resources:
                plain = copy.deepcopy(manifest)  # a LimitRange refuses these amounts, and will fill in its own
                gpus = {name: count for name, count in resources["limits"].items() if name == GPU}
                plain["spec"]["containers"][0]["resources"] = {"limits": gpus}
                return self._create(plain)
            return str(error).replace(f'pods "{name}"', "the pod")
        return ""

    def _advised(self, refusal: str) -> str:
        text = f"cannot make a pod in the namespace {self._api.namespace}: {refusal}"
        if "violates PodSecurity" in refusal and self._order.kernel_log:
            return f"{text}. Leave out --kernel-log, or name a --namespace that allows privileged pods"
        return text

    def _read(self, node: Node, pod: Pod) -> Machine:
        machine = machine_of(self._api, node, pod, self._order)
        self._delete(pod["metadata"]["name"])
        return machine

    def _delete(self, name: str) -> str:
        try:
            # With no grace, since a pod on a dead node would otherwise stay for as long as the node is dead.
            self._api.call("DELETE", f"{self._api.pods}/{name}", gracePeriodSeconds=0)
        except ApiError as error:
            if error.status != 404:
                self._unreachable |= not error.status
                return str(error)
        self._existing.discard(name)
        return ""

    def clean(self) -> None:
        self._pool.shutdown(cancel_futures=True)  # a pod that is being made must be there before it is deleted
        self._unreachable = False
        with ThreadPoolExecutor(WORKERS) as pool:
            reasons = list(pool.map(lambda name: "" if self._unreachable else self._delete(name), set(self._existing)))
        if self._existing:
            self.left_behind = (
                f"{len(self._existing):,} pod(s) may be left ({next(filter(None, reasons), 'no answer')}). Delete them "
                f"with `kubectl delete pods --namespace {self._api.namespace} --selector {self._selector}`."
            )
