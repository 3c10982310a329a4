"""The product's settings, in a throw-away home and untouched by the developer's environment."""

import atexit
import os
import shutil
import tempfile

for name in list(os.environ):
    ours = name.startswith(("REACH_", "OTEL_", "DATABASE_URL", "BROKER_URL", "EMAIL_URL"))
    if ours and not name.startswith("REACH_TEST_"):
        del os.environ[name]
os.environ["REACH_HOME"] = tempfile.mkdtemp(prefix="reach-test-")
atexit.register(shutil.rmtree, os.environ["REACH_HOME"], ignore_errors=True)

from reach_project.conf import (  # noqa: E402
    home,
    keys,
)

keys.generate(home.current_home(), embedded=True)

from reach_project.settings import *  # noqa: E402, F403

PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
# Looks a static file up when it is asked for, instead of listing them all for each test client.
SERVESTATIC_AUTOREFRESH = True
# As under `reach up`, so that a password alone logs in.
REACH_BIND_ADDRESS = "127.0.0.1"
