"""npm's oidc-provider on loopback, and a browser that signs in to it."""

import re
import shutil
import subprocess
from pathlib import Path

import httpx2
import pytest

NODE = Path(__file__).parent.parent / "node"
CLIENT_SECRET = "secret-of-the-app"


def node_package(name):
    """Return the folder of one of the tests' npm packages, or skip."""
    folder = NODE / "node_modules" / name
    if not (shutil.which("node") and folder.is_dir()):
        pytest.skip(f"npm's {name} is missing: npm install --prefix tests/node --no-package-lock")
    return folder


class OAuthServer:
    def __init__(self, url):
        self.url = url
        self.http = httpx2.Client(base_url=url, timeout=60)

    def connector(self, name="crm", **changes):
        from handrail import Connector, OAuth

        settings = {
            "client_id": "app",
            "client_secret": CLIENT_SECRET,
            "authorize_url": f"{self.url}/auth",
            "token_url": f"{self.url}/token",
            "revoke_url": f"{self.url}/token/revocation",
            "redirect_uri": "http://127.0.0.1/callback",
            "scopes": ["openid", "offline_access"],
            "params": {"prompt": "consent"},
            "issuer": self.url,
        }
        return Connector(name=name, base_url=f"{self.url}/api", auth=OAuth(**settings | changes))

    def sign_in(self, url, login, *, agree=True):
        """Go through the server's pages as a browser would, and return the URL that it is sent back to."""
        with httpx2.Client(timeout=60) as browser:
            reply = browser.get(url)
            while True:
                if reply.next_request is None:
                    prompt = re.search(r'name="prompt" value="(\w+)"', reply.text)[1]
                    form = {"prompt": prompt, "login": login, "password": "any"}
                    reply = browser.post(reply.url, data=form) if agree else browser.get(f"{reply.url}/abort")
                elif str(reply.next_request.url).startswith(f"{self.url}/"):
                    reply = browser.send(reply.next_request)
                else:
                    return str(reply.next_request.url)

    def set_lifetime(self, seconds):
        self.http.get("/test/lifetime", params={"seconds": seconds})

    def issued(self, grant=None):
        return [token for token in self.http.get("/test/issued").json() if grant in (None, token["grant"])]

    def revoke(self, token):
        self.http.post(
            "/token/revocation", data={"token": token}, auth=("app", CLIENT_SECRET)
        ).raise_for_status()

    def accepts(self, token):
        return self.http.get("/api/me", headers={"authorization": f"Bearer {token}"}).is_success


@pytest.fixture(scope="session")
def _oauth_process():
    node_package("oidc-provider")
    command = ["node", NODE / "oauth_server.mjs"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        try:
            server = OAuthServer(
                next(line.split()[1] for line in process.stdout if line.startswith("listening"))
            )
            with server.http:
                yield server
        finally:
            process.kill()


@pytest.fixture
def oauth_server(_oauth_process):
    _oauth_process.http.get("/test/reset")
    return _oauth_process
