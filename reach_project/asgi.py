"""The gateway's own doors, in front of Django."""

import os
from importlib import import_module

from django.core.asgi import get_asgi_application

from reach_project import keys

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "reach_project.settings")
keys.load()
django_application = get_asgi_application()

# The gateway imports models, so it can be loaded only now.
application = import_module("gateway.asgi").Handler(django_application)
