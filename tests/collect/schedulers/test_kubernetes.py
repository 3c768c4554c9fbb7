"""`preflight --kubernetes` on a real kube-apiserver and etcd. The kubelets are a stand-in."""

import itertools
import json
import re
import signal
import subprocess

import pytest
import yaml

from tests.support.clusters.daemons import Daemons, until
from tests.support.clusters.kubernetes_cluster import Kubernetes
from tests.support.fleets import (
    StandInNode,
    blamed,
    commands_of,
    cudawhy_command,
    nodes_in,
    preflight,
    refusal_of,
    run,
    states,
)
from tests.support.machines import needs_gcc
from tests.support.stand_ins.kubelet import ABSENT_IMAGE, Kubelets

pytestmark = [pytest.mark.real_cluster, needs_gcc]
ENOUGH = {"pods": ["create", "list", "delete"], "pods/log": ["get"]}
ON_GKE = {"cloud.google.com/gke-accelerator": "nvidia-a100-80gb"}
RBAC = "/apis/rbac.authorization.k8s.io/v1"
_numbers = itertools.count()


@pytest.fixture(scope="module")
def cluster():
    pytest.importorskip("kubernetes")
    with Daemons() as daemons:
        yield Kubernetes(daemons)


@pytest.fixture
def kubelets(cluster):
    """Every test also shows that no pod is left."""
    with Kubelets(cluster) as kubelets:
        yield kubelets
        assert cluster.items("/api/v1/pods") == []


def new_namespace(cluster, security="restricted"):
    cluster.namespace(name := f"space{next(_numbers)}", security)
    return name


@pytest.fixture
def namespace(cluster):
    return new_namespace(cluster)


@pytest.fixture
def variables(cluster, namespace):
    return cluster.variables(namespace)


def registered(kubelets, folder, count):
    nodes = nodes_in(folder, count)
    for node in nodes:
        kubelets.register(node.name, node)
    return nodes


def command(*options):
    return cudawhy_command("preflight", "--kubernetes", *options)


def test_a_restricted_pod_starts_on_every_gpu_node_though_it_is_full_or_tainted(kubelets, variables, tmp_path):
    plain, full, tainted = nodes_in(tmp_path, 3)
    kubelets.register(plain.name, plain)
    kubelets.register(full.name, full)
    kubelets.full.add(full.name)
    kubelets.register(tainted.name, tainted, taints=[{"key": "team", "value": "vision", "effect": "NoExecute"}])
    kubelets.register("cpu1", gpus=0)
    answer = preflight("--kubernetes", variables, "--expect-gpus", 8)
    assert states(answer) == {"gpu1": "healthy", "gpu2": "healthy", "gpu3": "healthy"}
    assert answer["summary"] == "3 of 3 nodes are fit to start, though Xids could not be read"
    assert [pod["spec"]["automountServiceAccountToken"] for pod in kubelets.seen] == [False] * 3
    assert not any(pod["spec"].get("volumes") for pod in kubelets.seen)


def test_xids_need_kernel_log_and_that_a_namespace_which_allows_it(cluster, kubelets, variables, tmp_path):
    registered(kubelets, tmp_path, 2)[1].lose_a_gpu()
    assert blamed(preflight("--kubernetes", variables)) == {"gpu2": "gpu-not-detected"}
    said = refusal_of(run(command("--kernel-log"), variables))
    assert "violates PodSecurity" in said and "Leave out --kernel-log" in said
    answer = preflight("--kubernetes", variables, "--kernel-log", "--namespace", new_namespace(cluster, "privileged"))
    assert blamed(answer) == {"gpu2": "gpu-firmware-failure"}
    assert commands_of(answer["findings"][0])[0] == "kubectl cordon gpu2"


def test_what_kubernetes_says_of_a_node(kubelets, variables, tmp_path):
    usual, short, plugless, cordoned, sliced = nodes_in(tmp_path, 5)
    cordoned.lose_a_gpu()
    kubelets.register(usual.name, usual)
    kubelets.register(short.name, short, offered=7)
    kubelets.register(plugless.name, plugless, gpus=0, labels={"nvidia.com/gpu.present": "true"})
    kubelets.register(cordoned.name, cordoned, unschedulable=True)
    kubelets.register(sliced.name, sliced, gpus=32)
    kubelets.register("gpu6", ready="Unknown")
    kubelets.register("empty", StandInNode(tmp_path / "empty", "empty", gpus=0))
    answer = preflight("--kubernetes", variables)
    assert [one["summary"] for one in answer["findings"]] == [
        "on empty, Kubernetes offers 8 GPUs, and the node has none",
        "on gpu6, Kubernetes has lost the node",
        "on gpu2, Kubernetes counts 8 GPUs, and offers 7: it holds the rest to be unhealthy",
        "on gpu3, Kubernetes offers none of the node's 8 GPUs",
    ]
    assert answer["summary"] == "2 of 7 nodes are fit to start, 3 faulty, 1 not checked, 1 cordoned"
    assert blamed(preflight("--kubernetes", variables, "--nodes", "gpu4")) == {"gpu4": "gpu-not-detected"}
    assert "gpu7, which is not in this cluster" in refusal_of(run(command("--nodes", "gpu[1,7]"), variables))


def test_nodes_that_give_no_answer(kubelets, variables, tmp_path):
    _, hanging, dying, babbling, asleep, blind, unread = registered(kubelets, tmp_path, 7)
    hanging.mischief, dying.mischief, babbling.mischief = "exec /bin/sleep 600", "kill -9 $$", "echo '<html>'; exit"
    kubelets.asleep.add(asleep.name)
    kubelets.without_runtime.add(blind.name)
    kubelets.without_logs.add(unread.name)
    answer = preflight("--kubernetes", variables, "--timeout", 10)
    assert list(states(answer).values()) == ["healthy", *["unchecked"] * 6]
    assert [one["summary"] for one in answer["findings"]] == [
        "on gpu[2,5], the node gave no answer in 10 s",
        "on gpu3, the probe died on the node before it answered",
        "on gpu4, the node answered with something that is no snapshot",
    ]
    for words in ("gpu6: Undecided: the probe could not ask", "--runtime-class", "gpu7: Undecided: the probe's answer"):
        assert any(words in note for note in answer["notes"]), words


def test_where_only_a_pod_that_asks_for_gpus_gets_the_driver(kubelets, variables, tmp_path):
    labelled, plain, busy, shared, broken = nodes = nodes_in(tmp_path, 5)
    kubelets.as_on_gke.update(node.name for node in nodes)
    kubelets.register(labelled.name, labelled, labels=ON_GKE)
    kubelets.register(plain.name, plain)
    answer = preflight("--kubernetes", variables, "--expect-gpus", 8)
    assert (answer["works"], len(kubelets.seen)) == (True, 3)

    kubelets.full.add(busy.name)
    kubelets.register(busy.name, busy, labels=ON_GKE)
    sharing = {"cloud.google.com/gke-gpu-sharing-strategy": "time-sharing"}
    kubelets.register(shared.name, shared, gpus=32, labels=ON_GKE | sharing)
    answer = preflight("--kubernetes", variables, "--nodes", "gpu[1,3-4]")
    assert (answer["works"], list(states(answer).values())) == (None, ["healthy", "unchecked", "unchecked"])
    assert all(words in str(answer["notes"]) for words in ("OutOfnvidia.com/gpu", "saw 1 of the node's 8 GPUs"))

    broken.lose_a_gpu()
    kubelets.register(broken.name, broken, labels=ON_GKE)
    assert blamed(preflight("--kubernetes", variables, "--nodes", "gpu5")) == {"gpu5": "gpu-not-detected"}


def test_gpus_that_are_offered_by_dynamic_resource_allocation(cluster, kubelets, namespace, variables, tmp_path):
    slices = "/apis/resource.k8s.io/v1/resourceslices"
    labelled, plain, short = nodes_in(tmp_path, 3)
    for node, count in ((labelled, 8), (plain, 8), (short, 7)):
        kubelets.register(node.name, node, gpus=0, labels={"nvidia.com/gpu.present": str(node is labelled).lower()})
        for generation, listed in ((1, 2), (2, count)):
            devices = [{"name": f"gpu-{gpu}", "attributes": {"type": {"string": "gpu"}}} for gpu in range(listed)]
            pool = {"name": node.name, "generation": generation, "resourceSliceCount": 1}
            spec = {"driver": "gpu.nvidia.com", "nodeName": node.name, "pool": pool, "devices": devices}
            cluster.make(slices, f"{node.name}-{generation}", spec=spec)
    try:
        answer = preflight("--kubernetes", variables, "--expect-gpus", 8)
        assert states(answer) == {"gpu1": "healthy", "gpu2": "healthy", "gpu3": "faulty"}
        cluster.allow(namespace, "enough", ENOUGH)
        cluster.allow(None, "nodes", {"nodes": ["list"]})
        answer = preflight("--kubernetes", cluster.variables(namespace, "user"))
        assert states(answer) == {"gpu1": "unchecked"} and "may not list resourceslices" in answer["notes"][0]
    finally:
        cluster.call("DELETE", slices)
        cluster.call("DELETE", f"{RBAC}/clusterrolebindings?fieldSelector=metadata.name=nodes")


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        (("--image", ABSENT_IMAGE), "ImagePullBackOff"),
        (("--python", "python2"), "executable file not found"),
        (("--namespace", "absent"), 'namespaces "absent" not found'),
        (("--runtime-class", "absent"), 'RuntimeClass "absent" not found'),
    ],
)
def test_an_option_that_no_pod_can_start_with(kubelets, variables, tmp_path, options, reason):
    registered(kubelets, tmp_path, 1)
    assert reason in refusal_of(run(command(*options), variables))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_removes_the_pods(kubelets, variables, tmp_path, number):
    for node in registered(kubelets, tmp_path, 2):
        node.mischief = "exec /bin/sleep 600"

    def heed():
        signal.signal(number, signal.SIG_DFL)  # a shell's background job ignores some

    with subprocess.Popen(command(), env=variables, stderr=subprocess.PIPE, preexec_fn=heed) as process:
        until(lambda: len(kubelets.seen) == 2, "the pods")
        process.send_signal(number)
        assert process.stderr.read() == b""
    assert process.returncode == (130 if number == signal.SIGINT else -number)


def test_dry_run_prints_pods_that_the_server_takes_and_makes_none(cluster, kubelets, namespace, variables, tmp_path):
    registered(kubelets, tmp_path, 2)
    cluster.make("/apis/node.k8s.io/v1/runtimeclasses", "nvidia", handler="nvidia")
    try:
        pods = list(yaml.safe_load_all(run(command("--dry-run", "--image", "train:1"), variables).stdout))
        for pod in pods:
            path = f"/api/v1/namespaces/{namespace}/pods?dryRun=All&fieldValidation=Strict"
            spec = json.loads(cluster.call("POST", path, pod))["spec"]
            assert (spec["runtimeClassName"], spec["containers"][0]["image"]) == ("nvidia", "train:1")
    finally:
        cluster.call("DELETE", "/apis/node.k8s.io/v1/runtimeclasses/nvidia")
    assert ([pod["spec"]["nodeName"] for pod in pods], kubelets.seen) == (["gpu1", "gpu2"], [])


def test_the_rights_that_it_needs(cluster, kubelets, namespace, tmp_path):
    registered(kubelets, tmp_path, 1)
    variables = cluster.variables(namespace, "user")
    assert "name the nodes with --nodes" in refusal_of(run(command(), variables))
    cluster.allow(namespace, "some", {"pods": ["create", "list"]})
    said = refusal_of(run(command("--nodes", "gpu1"), variables))
    assert f"may not delete pods, get pods/log in the namespace {namespace}" in said
    assert kubelets.seen == []
    cluster.allow(namespace, "enough", ENOUGH)
    answer = preflight("--kubernetes", variables, "--nodes", "gpu1")
    assert states(answer) == {"gpu1": "healthy"} and "may not list nodes" in answer["notes"][0]
    assert "does not accept the credentials" in refusal_of(run(command(), cluster.variables(namespace, token="old")))


@pytest.mark.parametrize("lost", ["list", "delete"])
def test_an_error_midway_removes_the_pods_or_says_how_to(cluster, kubelets, namespace, tmp_path, lost):
    registered(kubelets, tmp_path, 1)[0].mischief = "exec /bin/sleep 600"
    cluster.allow(namespace, "enough", ENOUGH)
    cluster.allow(namespace, "less", {"pods": list({"list", "delete"} - {lost})})
    variables, pods = cluster.variables(namespace, "user"), f"/api/v1/namespaces/{namespace}/pods"
    options = {"env": variables, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command("--nodes", "gpu1", "--timeout", 4), **options) as process:
        until(lambda: kubelets.seen, "the pod")
        cluster.call("DELETE", f"/apis/rbac.authorization.k8s.io/v1/namespaces/{namespace}/roles/enough")
        said = process.stderr.read()
    assert f'cannot {lost} resource "pods"' in said and "Traceback" not in said
    assert (process.returncode, len(cluster.items(pods))) == {"list": (2, 0), "delete": (1, 1)}[lost]
    if lost == "delete":
        selector = re.search(f"`kubectl delete pods --namespace {namespace} --selector (.*)`", said)[1]
        cluster.call("DELETE", f"{pods}?gracePeriodSeconds=0&labelSelector={selector}")


def test_a_limit_range_that_refuses_its_amounts(cluster, kubelets, namespace, variables, tmp_path):
    registered(kubelets, tmp_path, 1)
    limits = [{"type": "Container", "min": {"cpu": "100m"}, "max": {"memory": "1Gi"}}]
    cluster.make(f"/api/v1/namespaces/{namespace}/limitranges", "bounds", spec={"limits": limits})
    assert states(preflight("--kubernetes", variables)) == {"gpu1": "healthy"}


def test_a_cluster_without_gpus(kubelets, variables):
    kubelets.register("cpu1", gpus=0)
    assert "no node of this cluster offers nvidia.com/gpu" in refusal_of(run(command(), variables))
