"""A package server that takes uploads as PyPI does, such as devpi or pypiserver."""

import hashlib
import logging
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urljoin, urlsplit

import requests
from packaging.metadata import parse_email
from requests.auth import HTTPBasicAuth

from jaxkiln.index import remote
from jaxkiln.index.client import Link
from jaxkiln.index.settings import read_settings
from jaxkiln.model.manifest import Wheel
from jaxkiln.publish.pages import names_for
from jaxkiln.util import http, tls
from jaxkiln.util.errors import HostError, InputError, StepError
from jaxkiln.util.secrets import ENCODE_REMEDY, is_well_formed, without_credentials
from jaxkiln.wheels.label import metadata_bytes

log = logging.getLogger(__name__)

_TIMEOUTS = {"GET": (8, 60), "POST": (60, 600)}  # seconds to connect or send, and for the answer
_LISTINGS = ("simple/", "+simple/")  # below the upload address; the second is devpi's
_LOGIN_REMEDY = (
    "give a login that may upload there: in the URL, in TWINE_USERNAME and TWINE_PASSWORD, or in "
    "~/.netrc."
)


@dataclass(frozen=True)
class Server:
    url: str  # where uploads go; it has no credentials
    login: tuple[str, str] | None = field(repr=False)

    @classmethod
    def at(cls, address: str) -> "Server":
        """`address` is the upload address, or that of the index below it."""
        if not is_well_formed(address) or (parts := urlsplit(address)).query or parts.fragment:
            raise InputError(
                "bad-setting",
                "The address in --index is malformed, or has a query.",
                remedy=f"correct it, and {ENCODE_REMEDY}",
            )
        path = re.sub(r"/\+?simple$", "", parts.path.rstrip("/"))
        url = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{path}/"
        return cls(url, _login(url, unquote(parts.username or ""), unquote(parts.password or "")))

    @cached_property
    def index_url(self) -> str:
        """The address to install from. Raises if the server is down or refuses the login."""
        listings = [self.url.removesuffix("legacy/") + name for name in _LISTINGS]
        found = next((url for url in listings if self._get(url).status_code == 200), None)
        if found is None:  # no error, since some servers have only a page for each project
            log.warning("%s lists no projects. Check the address in --index.", listings[0])
        return found or listings[0]

    def upload(self, file: Path, wheel: Wheel) -> tuple[str, str]:
        """Upload a wheel unless the server has it. Returns its file name and its URL there.

        If its name is taken by other content, it gets a build tag. Nothing is ever overwritten.
        """
        listed = self._files(wheel.name)
        name = next(
            name
            for name in names_for(wheel.file)
            if name not in listed or self._sha256(listed[name]) == wheel.sha256
        )
        if name in listed:
            log.info("The server already has %s", name)
            return name, without_credentials(listed[name].url)
        log.info("Uploading %s", name)
        self._post(file, name, wheel)
        link = self._files(wheel.name).get(name)
        if link and self._sha256(link) != wheel.sha256:
            raise StepError(
                "checksum-mismatch",
                f"After the upload, {self.index_url} lists {name} with other content.",
                remedy="publish again when no other run is uploading to that server.",
            )
        if link is None:
            log.warning("%s took %s, but does not list it yet.", self.index_url, name)
        return name, without_credentials(link.url) if link else ""

    def _files(self, project: str) -> dict[str, Link]:
        """The project's files on this server. A redirect to PyPI means that it has none."""
        page = f"{self.index_url}{project}/"
        answer = self._get(page)
        target = urljoin(page, answer.headers.get("Location", ""))
        if answer.status_code == 404 or _host(target) != _host(page):
            return {}
        return {link.name: link for link in remote.read_links(page, self._connection)}

    def _sha256(self, link: Link) -> str:
        """The hash that the page gives, or else that of the file itself."""
        if link.sha256:
            return link.sha256

        def read() -> str:
            with http.get(link.url, {}, self._connection) as response:
                return hashlib.file_digest(response.raw, "sha256").hexdigest()

        return http.with_retries(link.url, read, self._connection)

    @cached_property
    def _connection(self) -> http.Connection:
        """The user's certificates and proxy, and the login."""
        return replace(remote.connection(read_settings()), auth=self._log_in)

    def _log_in(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        """Add the login, unless a page has linked to another host."""
        if self.login and _host(request.url or "") == _host(self.url):
            HTTPBasicAuth(*(part.encode() for part in self.login))(request)
        return request

    def _post(self, file: Path, name: str, wheel: Wheel) -> None:
        metadata: Mapping[str, Any] = parse_email(metadata_bytes(file))[0]
        known = ("metadata_version", "name", "summary", "requires_python", "requires_dist")
        form = {
            ":action": "file_upload",
            "protocol_version": "1",
            "filetype": "bdist_wheel",
            "pyversion": name.split("-")[-3],
            "version": wheel.version,
            "sha256_digest": wheel.sha256,
            **{key: metadata[key] for key in known if key in metadata},
        }
        with file.open("rb") as content:
            files = {"content": (name, content, "application/octet-stream")}
            answer = self._request("POST", self.url, data=form, files=files)
        if answer.status_code >= 300:
            raise StepError(
                "upload-refused",
                f"{self.url} refused {name}: {_status(answer)}.",
                remedy="check that this is the server's upload address, and that it takes wheels "
                "of this size with a local version; then publish again.",
            )

    def _get(self, url: str) -> requests.Response:
        return self._request("GET", url, stream=True)

    def _request(self, method: str, url: str, **options: Any) -> requests.Response:
        """Send one request. No redirect is followed, so a wheel goes only where the user said."""
        settings = self._connection
        proxies = dict.fromkeys(("http", "https"), settings.proxy) if settings.proxy else {}
        try:
            with (
                tls.session(settings.trusted_hosts) as session,
                session.request(
                    method,
                    url,
                    auth=self._log_in,
                    allow_redirects=False,
                    timeout=_TIMEOUTS[method],
                    verify=settings.cert or tls.named_bundle() or True,
                    cert=settings.client_cert,
                    proxies=proxies,
                    **options,
                ) as answer,
            ):
                pass
        except requests.RequestException as error:
            raise self._unreachable(http.root_cause(error)) from None
        if answer.status_code in (401, 403):
            sent = "refused the login" if self.login else "needs a login"
            problem = f"{self.url} {sent}: {_status(answer)}."
            raise InputError("login-refused", problem, remedy=_LOGIN_REMEDY)
        if answer.status_code >= 500 and answer.status_code != HTTPStatus.NOT_IMPLEMENTED:
            raise self._unreachable(_status(answer))
        return answer

    def _unreachable(self, reason: str) -> HostError:
        return HostError(
            "upload-failed",
            f"Cannot publish to {self.url}: {reason}.",
            remedy="check the address, the network, HTTPS_PROXY and REQUESTS_CA_BUNDLE, and "
            "publish again. Wheels that have arrived are not sent twice.",
        )


def _login(url: str, user: str, password: str) -> tuple[str, str] | None:
    """The login from the URL, else from twine's or uv's variables, else from netrc."""
    env = os.environ
    if password:
        return user, password
    for tool in ("TWINE", "UV_PUBLISH"):
        if secret := env.get(f"{tool}_PASSWORD") or env.get(f"{tool}_TOKEN"):
            return user or env.get(f"{tool}_USERNAME") or "__token__", secret
    stored = requests.utils.get_netrc_auth(url)
    if stored and user in ("", stored[0]):
        return stored
    return (user, "") if user else None


def _host(url: str) -> str:
    return urlsplit(url).netloc.lower()


def _status(answer: requests.Response) -> str:
    return f"the server answered {answer.status_code} {answer.reason}"
