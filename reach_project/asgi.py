"""The gateway's own doors, in front of Django."""

import os
from importlib import import_module

from django.core.asgi import get_asgi_application

from reach_project.conf import keys

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "reach_project.settings")
keys.load()
_django = get_asgi_application()

# These import models, so they can be loaded only now.
django_application = import_module("reach_project.login.asgi_middleware").LoginGuardMiddleware(_django)
application = import_module("gateway.api.asgi").Handler(django_application)
