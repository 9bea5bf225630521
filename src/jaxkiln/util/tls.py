"""TLS verification against the system's CAs, certifi's, or a CA bundle that the user names."""

import os
import ssl
from collections.abc import Collection
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import requests
import truststore
from requests.adapters import HTTPAdapter

from jaxkiln.util.errors import HostError


def session(trusted_hosts: Collection[str]) -> requests.Session:
    """A session that skips certificate checks for `trusted_hosts` (host or host:port)."""
    new_session = requests.Session()
    new_session.mount("https://", _Adapter(trusted_hosts))
    return new_session


def named_bundle() -> str | None:
    """The CA bundle that the environment names. requests alone would ignore SSL_CERT_FILE."""
    for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"):
        if bundle := os.environ.get(name):
            if Path(bundle).exists():
                return bundle
            message = f"{name} names {bundle}, which does not exist."
            remedy = f"correct or unset {name}."
            raise HostError("tls-certificate-untrusted", message, remedy=remedy)
    return None


class _Adapter(HTTPAdapter):
    def __init__(self, trusted_hosts: Collection[str]) -> None:
        super().__init__()
        self._trusted = set(trusted_hosts)

    def send(self, request: Any, *args: Any, **options: Any) -> requests.Response:
        parts = urlsplit(request.url)
        if self._trusted & {"*", parts.hostname, parts.netloc.rpartition("@")[2]}:
            options["verify"] = False
        return super().send(request, *args, **options)

    def build_connection_pool_key_attributes(
        self, request: Any, verify: Any, cert: Any = None
    ) -> Any:
        host, pool = super().build_connection_pool_key_attributes(request, verify, cert)
        system = {"ssl_context": truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)} if verify else {}
        return host, {**pool, **system}
