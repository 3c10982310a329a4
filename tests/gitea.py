"""A real Gitea on loopback, in a folder of its own. It refuses to run as root, so root runs it as `nobody`."""

import os
import pwd
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import httpx

from tests.brokers import serving
from tests.needs import require
from tests.stack import free_port

PASSWORD = "gitea horse battery"
ADMIN = "root-admin"
SETTINGS = """
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = pbkdf2$1000$50
[oauth2]
JWT_SIGNING_ALGORITHM = HS256
[cron.update_checker]
ENABLED = false
"""


class Gitea:
    def __init__(self, url):
        self.url, self.api_url = url, f"{url}/api/v1"

    def api(self, person, method, path, body=None):
        """The JSON that Gitea's API answers to this person. Raises unless it succeeds."""
        reply = httpx.request(
            method, self.api_url + path, json=body, auth=(person, PASSWORD), trust_env=False, timeout=60
        )
        assert reply.is_success, reply.text
        return reply.json() if reply.content else None

    def document(self):
        """The Swagger document of its API."""
        return httpx.get(f"{self.url}/swagger.v1.json", trust_env=False, timeout=60).json()

    def add_user(self, name):
        """An account that logs in with `PASSWORD`."""
        account = {"username": name, "email": f"{name}@example.com", "password": PASSWORD}
        return self.api(ADMIN, "POST", "/admin/users", account | {"must_change_password": False})

    def token(self, person, name="reach"):
        """A personal token with all of this person's rights."""
        return self.api(person, "POST", f"/users/{person}/tokens", {"name": name, "scopes": ["all"]})["sha1"]

    def add_repository(self, owner, name, private=False):
        return self.api(owner, "POST", "/user/repos", {"name": name, "private": private})

    def add_oauth_app(self, redirect_uri):
        """The id and secret of a new OAuth client."""
        app = {"name": "Agent-Reach", "redirect_uris": [redirect_uri], "confidential_client": True}
        made = self.api(ADMIN, "POST", "/user/applications/oauth2", app)
        return made["client_id"], made["client_secret"]


@contextmanager
def running(more_settings=""):
    """A `Gitea` with no account but `ADMIN`, until the block ends. `more_settings` is added to its app.ini."""
    port, command = free_port(), [require("gitea")]
    # Not under pytest's own folder, which only its owner may enter.
    with tempfile.TemporaryDirectory(prefix="gitea-") as folder:
        settings = Path(folder, "custom", "conf", "app.ini")
        settings.parent.mkdir(parents=True)
        settings.write_text(SETTINGS.format(port=port) + more_settings)
        account = pwd.getpwuid(os.geteuid())
        if account.pw_uid == 0:
            account = pwd.getpwnam("nobody")
            for path in (folder, *Path(folder).rglob("*")):
                os.chown(path, account.pw_uid, account.pw_gid)
            command = ["setpriv", f"--reuid={account.pw_uid}", f"--regid={account.pw_gid}", "--clear-groups", *command]
        environment = {"PATH": os.environ["PATH"], "HOME": folder, "USER": account.pw_name, "GITEA_WORK_DIR": folder}
        admin = ["--admin", "--username", ADMIN, "--password", PASSWORD, "--email", "admin@example.com"]
        for arguments in (["migrate"], ["admin", "user", "create", *admin, "--must-change-password=false"]):
            done = subprocess.run([*command, *arguments], cwd=folder, env=environment, capture_output=True, text=True)
            assert done.returncode == 0, done.stdout[-2000:] + done.stderr
        with serving([*command, "web"], [port], folder, environment):
            yield Gitea(f"http://127.0.0.1:{port}")
