"""A real pypiserver on loopback, which asks for a login for everything."""

import threading
from contextlib import contextmanager
from types import SimpleNamespace
from urllib.parse import quote
from wsgiref.simple_server import WSGIRequestHandler, make_server

import pypiserver
from passlib.apache import HtpasswdFile

USER, PASSWORD = "team", "s3cret/p@ss"


class _Quiet(WSGIRequestHandler):
    def log_message(self, *_):
        pass


@contextmanager
def pypi_server(folder, fallback_url=None):
    """Yields its `url`, that `with_login`, and the folder of its `packages`."""
    (packages := folder / "packages").mkdir(parents=True)
    logins = HtpasswdFile(str(folder / "logins"), new=True, default_scheme="apr_md5_crypt")
    logins.set_password(USER, PASSWORD)
    logins.save()
    app = pypiserver.app(
        roots=[packages],
        password_file=logins.path,
        authenticate=["update", "download", "list"],
        backend_arg="simple-dir",
        **({"fallback_url": fallback_url} if fallback_url else {"disable_fallback": True}),
    )
    with make_server("127.0.0.1", 0, app, handler_class=_Quiet) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        host = f"127.0.0.1:{server.server_port}"
        login = f"{USER}:{quote(PASSWORD, safe='')}"
        try:
            yield SimpleNamespace(
                url=f"http://{host}/", with_login=f"http://{login}@{host}/", packages=packages
            )
        finally:
            server.shutdown()
