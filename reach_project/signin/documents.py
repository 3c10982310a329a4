"""Clients whose id is the https address of a document that describes them (OAuth client ID metadata documents)."""

import json
import time
from datetime import timedelta
from typing import Any

import requests
from allauth.idp.oidc.adapter import DefaultOIDCAdapter
from allauth.idp.oidc.internal import cimd
from allauth.idp.oidc.models import Client as Registration
from django.core.exceptions import ValidationError
from django.http import HttpRequest
from django.utils import timezone
from django.utils.translation import gettext as _

from reach_project.login import attempts
from reach_project.signin import addresses, clients
from reach_project.signin.models import Client

KEEP = timedelta(hours=1)
# allauth's own fetch allows 1 s and 2 KB, which a distant host or a document with a logo exceeds.
MAX_SECONDS, MAX_BYTES = 5, 65_536


class Adapter(DefaultOIDCAdapter):
    def is_cimd_url_allowed(self, url: str) -> bool:
        return addresses.may_fetch(url)


def load(request: HttpRequest, url: str) -> None:
    """Store the client that `url` describes, unless a recent copy is there. Raises `ValidationError`."""
    if not (addresses.is_well_formed(url) and addresses.may_fetch(url)):
        raise ValidationError(_("This client's host is not allowed. Security staff can allow it."))
    parts = cimd.validate_client_id(url)
    if Registration.objects.filter(pk=url, created_at__gt=timezone.now() - KEEP).exists():
        return
    if not attempts.within("client_document", request):
        raise ValidationError(_("Too many attempts. Wait a few minutes, then try again."))
    document = _fetch(url)
    read = {key: document[key] for key in ("client_id", "client_name", "redirect_uris") if key in document}
    described = cimd.validate_metadata(url, parts, read)
    uris = [uri for uri in document["redirect_uris"] if addresses.is_well_formed(uri)]
    clients.save_registration(url, described.name, uris, kind=Client.Kind.DOCUMENT, key=url, public=True)


def _fetch(url: str) -> dict[str, Any]:
    body, give_up = b"", time.monotonic() + MAX_SECONDS
    try:
        with requests.get(url, timeout=MAX_SECONDS, stream=True, allow_redirects=False) as reply:
            for chunk in reply.iter_content(1024):
                body += chunk
                if len(body) > MAX_BYTES or time.monotonic() > give_up:
                    raise ValueError
        document = json.loads(body)
        if reply.status_code != 200 or not isinstance(document, dict):
            raise ValueError
    except (requests.RequestException, ValueError, RecursionError):
        raise ValidationError(_("The client's metadata document could not be fetched and read.")) from None
    return document
