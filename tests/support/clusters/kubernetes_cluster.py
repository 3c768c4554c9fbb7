"""A real kube-apiserver and etcd, with role-based access. The kubelets are a stand-in."""

import json
import ssl
import subprocess
import urllib.error
import urllib.request

from tests.support.clusters.daemons import free_port, program
from tests.support.fleets import bare_variables
from tests.support.machines import write

USERS = {"admin": "system:masters", "user": "people"}


class Kubernetes:
    def __init__(self, daemons):
        etcd, server, openssl = map(program, ("etcd", "kube-apiserver", "openssl"))
        self.folder = folder = daemons.folder
        self.certificate, self.key = folder / "tls.crt", folder / "tls.key"
        subject = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
        files = ["-keyout", self.key, "-out", self.certificate]
        subprocess.run(
            [openssl, "req", "-x509", "-newkey", "rsa:2048", "-nodes", *subject, *files],
            check=True,
            capture_output=True,
        )
        write(folder / "tokens.csv", "".join(f"{user}-token,{user},{user},{group}\n" for user, group in USERS.items()))
        store, peers, port = f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}", free_port()
        self.address = f"https://127.0.0.1:{port}"
        of_etcd = {
            "data-dir": folder / "etcd",
            "listen-client-urls": store,
            "advertise-client-urls": store,
            "listen-peer-urls": peers,
            "initial-advertise-peer-urls": peers,
            "initial-cluster": f"default={peers}",
        }
        of_the_server = {
            "etcd-servers": store,
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "endpoint-reconciler-type": "none",  # which refuses a loopback address
            "secure-port": port,
            "tls-cert-file": self.certificate,
            "tls-private-key-file": self.key,
            "token-auth-file": folder / "tokens.csv",
            "authorization-mode": "RBAC",
            "service-account-issuer": self.address,
            "service-account-key-file": self.key,
            "service-account-signing-key-file": self.key,
            "service-cluster-ip-range": "10.0.0.0/24",
            "kubelet-preferred-address-types": "InternalIP",
        }
        for name, path, options in (("etcd", etcd, of_etcd), ("kube-apiserver", server, of_the_server)):
            daemons.start(name, [path, *(f"--{key}={value}" for key, value in options.items())], bare_variables(folder))
        self._trust = ssl.create_default_context(cafile=self.certificate)
        self._opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=self._trust)
        )
        daemons.until(self._is_ready, "kube-apiserver")

    def _is_ready(self):
        try:
            return self.call("GET", "/readyz") == b"ok"
        except OSError:
            return False

    def call(self, method, path, body=None):
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": "Bearer admin-token", "Content-Type": kind}
        data = None if body is None else json.dumps(body).encode()
        with self._opener.open(
            urllib.request.Request(self.address + path, data, headers, method=method), timeout=30
        ) as answer:
            return answer.read()

    def items(self, path):
        return json.loads(self.call("GET", path))["items"]

    def make(self, path, name, **fields):
        self.call("POST", path, {**fields, "metadata": {"name": name, **fields.get("metadata", {})}})

    def namespace(self, name, security):
        """With the account that the controller manager would add."""
        self.make("/api/v1/namespaces", name, metadata={"labels": {"pod-security.kubernetes.io/enforce": security}})
        self.make(f"/api/v1/namespaces/{name}/serviceaccounts", "default")

    def allow(self, namespace, name, rights):
        """Gives `user` these verbs on each resource: in a namespace, or with None in the whole cluster."""
        group = "rbac.authorization.k8s.io"
        path, kind = (f"/apis/{group}/v1/namespaces/{namespace}/roles", "Role")
        if namespace is None:
            path, kind = f"/apis/{group}/v1/clusterroles", "ClusterRole"
        self.make(
            path, name, rules=[{"apiGroups": [""], "resources": [one], "verbs": verbs} for one, verbs in rights.items()]
        )
        subjects = [{"kind": "User", "name": "user", "apiGroup": group}]
        self.make(
            f"{path[:-1]}bindings", name, subjects=subjects, roleRef={"kind": kind, "name": name, "apiGroup": group}
        )

    def variables(self, namespace, user="admin", **login):
        settings = {
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": user, "namespace": namespace}}],
            "clusters": [
                {"name": "test", "cluster": {"server": self.address, "certificate-authority": str(self.certificate)}}
            ],
            "users": [{"name": user, "user": login or {"token": f"{user}-token"}}],
        }
        file = write(self.folder / f"{namespace}-{user}.config", json.dumps(settings))
        return bare_variables(self.folder) | {"KUBECONFIG": str(file)}
