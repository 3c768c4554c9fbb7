"""Plain JSON calls to Kubernetes' API server.

The package `kubernetes` reads the credentials and makes the connections. Its generated calls are not used, since their
interface changes between releases.
"""

import io
import json
import logging
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from cudawhy.extras import require
from cudawhy.model.errors import InputError

WORKERS = 16
_PATIENCE = 10
_TRIES = 3
_BUSY = (429, 502, 503, 504)
_PAGE = 500
_OWN_NAMESPACE = "/var/run/secrets/kubernetes.io/serviceaccount/namespace"


class ApiError(InputError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status  # 0 where no answer came


class Api:
    def __init__(self, namespace: str | None) -> None:
        require("--kubernetes", "kubernetes")
        from kubernetes import client

        self._settings = client.Configuration()
        self._settings.connection_pool_maxsize = WORKERS
        with _complaints() as self._complaints:
            usual = _load_credentials(self._settings)
        self.namespace = namespace or usual or "default"
        self.pods = f"/api/v1/namespaces/{self.namespace}/pods"
        self._client = client.ApiClient(self._settings)

    def call(self, method: str, path: str, body: object = None, **query: str | int) -> bytes:
        for attempt in range(1, _TRIES + 1):
            answer = self._sent(method, path, body, query)
            if answer.status not in _BUSY or attempt == _TRIES:
                break
            time.sleep(attempt)
        if answer.status < 300:
            return bytes(answer.data)
        try:
            message = str(json.loads(answer.data)["message"])[:600]
        except (ValueError, KeyError, TypeError):
            message = f"{self._settings.host} answers HTTP {answer.status}"
        if answer.status == 401 or "system:anonymous" in message:
            why = "; ".join(self._complaints.getvalue().splitlines())[:300] or message
            message = f"{self._settings.host} does not accept the credentials ({why}). Log in again, as for kubectl"
            raise ApiError(401, message)
        raise ApiError(answer.status, message)

    def json(self, method: str, path: str, body: object = None, **query: str | int) -> dict[str, Any]:
        data = self.call(method, path, body, **query)
        with suppress(ValueError):
            if isinstance(answer := json.loads(data), dict):
                return answer
        raise ApiError(0, f"{self._settings.host} does not answer as Kubernetes' API server does")

    def items(self, path: str, **query: str | int) -> Iterator[dict[str, Any]]:
        query["limit"] = _PAGE
        while True:
            page = self.json("GET", path, **query)
            yield from page.get("items") or ()
            query["continue"] = page.get("metadata", {}).get("continue", "")
            if not query["continue"]:
                return

    def _sent(self, method: str, path: str, body: object, query: Mapping[str, str | int]) -> Any:
        from urllib.parse import urlencode

        from urllib3.exceptions import HTTPError

        headers = {one["key"]: one["value"] for one in self._settings.auth_settings().values() if one["value"]}
        try:
            return self._client.rest_client.pool_manager.request(
                method,
                f"{self._settings.host.rstrip('/')}{path}?{urlencode(query)}",
                body=None if body is None else json.dumps(body),
                headers={**headers, "Content-Type": "application/json", "User-Agent": "cudawhy"},
                timeout=_PATIENCE,
                retries=False,
            )
        except (HTTPError, OSError, ValueError) as error:
            reason = error.__cause__ or error
            raise ApiError(0, f"cannot reach Kubernetes at {self._settings.host}: {str(reason)[:300]}") from None


def _load_credentials(settings: Any) -> str | None:
    """From where kubectl looks. Gives the namespace that goes with them."""
    from kubernetes import config

    files = os.environ.get("KUBECONFIG") or os.path.join("~", ".kube", "config")
    has_file = any(os.path.exists(os.path.expanduser(file)) for file in files.split(os.pathsep))
    if not has_file and "KUBERNETES_SERVICE_HOST" not in os.environ:
        raise InputError(f"found no credentials for Kubernetes: {files} does not exist. Set KUBECONFIG, as for kubectl")
    try:
        if not has_file:
            config.load_incluster_config(settings)
            with open(_OWN_NAMESPACE, encoding="utf-8") as file:
                return file.read().strip()
        settings.host = ""  # the package's default is localhost
        config.load_kube_config(files, client_configuration=settings, persist_config=False)
        if not settings.host:
            raise ValueError("its context names no server")
        return str(config.list_kube_config_contexts(files)[1]["context"].get("namespace") or "")
    except Exception as error:  # a damaged file raises whatever its reader meets
        source = files if has_file else "this pod's service account"
        raise InputError(f"cannot read the credentials for Kubernetes in {source}: {str(error)[:300]}") from None


@contextmanager
def _complaints() -> Iterator[io.StringIO]:
    """When a login plug-in fails, the package logs why, and goes on without credentials."""
    listener = logging.StreamHandler(io.StringIO())
    listener.setLevel(logging.ERROR)
    logging.getLogger().addHandler(listener)
    try:
        yield listener.stream
    finally:
        logging.getLogger().removeHandler(listener)
