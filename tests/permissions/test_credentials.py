import base64
import json
import random
from urllib.parse import quote, quote_plus

import pytest

from audit import credentials as recogniser
from audit.masking import DEFAULT
from permissions import credentials

KEY = "AKIA" + "Q7W2E9R4T6Y1U8I3"
PASSWORD = "tr0ub4dor/horse+9!"
JWT = "eyJhbGciOiJub25lIn0.eyJwYWdlIjoyLCJhZnRlciI6NzF9.c2lnbmVkLTQ3MTE"
PEM_BODY = base64.encodebytes(random.Random(1).randbytes(300)).decode()
PEM = f"-----BEGIN PRIVATE KEY-----\n{PEM_BODY}-----END PRIVATE KEY-----"


def b64(text):
    return base64.b64encode(text.encode()).decode()


GIVEN = {
    "by its look": (f"The old key was {KEY}.", KEY),
    "in a file of settings": (f"DEBUG=1\nDB_PASSWORD={PASSWORD}\nPORT=80\n", PASSWORD),
    "in a field": ({"user": {"password": PASSWORD}}, PASSWORD),
    "in a field that another names": ([{"name": "API_KEY", "value": "f3a9c1d27b8e"}], "f3a9c1d27b8e"),
    "in JSON that is text": (json.dumps({"clientSecret": PASSWORD, "port": 1}), PASSWORD),
    "in a list of pairs": ("password=w1nter-is-here,user=bob", "w1nter-is-here"),
    "in a URL": ("postgresql://app:w1nter-is-here@db.internal/app", "w1nter-is-here"),
    "in a header": ("Authorization: Bearer 8f14e45fceea", "8f14e45fceea"),
    "in a sentence": ("数据库密码是w1nter-is-here，请保密", "w1nter-is-here"),
    "in a file in base64": ({"content": b64(f"# Clés\nDB_PASSWORD={PASSWORD}\n")}, PASSWORD),
    "in wrapped base64": (base64.encodebytes(f"{'x ' * 24}{KEY}".encode()).decode(), KEY),
    "in an encoded link": ("/login?to=" + quote("/cb?secret=w1nter-is-here", safe=""), "w1nter-is-here"),
    "a private key": (PEM, PEM_BODY),
    "a passphrase": ({"passphrase": "correct horse battery"}, "correct horse battery"),
    "the shortest": ({"password": "a1b2c3d4"}, "a1b2c3d4"),
}
SENT = {
    "plain": lambda secret: secret,
    "in a sentence": lambda secret: f"As you asked: `{secret}`. Regards",
    "spaced": " ".join,
    "upper case": str.upper,
    "as a key": lambda secret: {secret: 1},
    "base64": b64,
    "base64 at an offset": lambda secret: b64(f"é {secret} and more"),
    "base64 in a path": lambda secret: "https://example.com/c/" + b64(f"k={secret}").rstrip("="),
    "base64 for URLs": lambda secret: base64.urlsafe_b64encode(f"???{secret}".encode()).decode(),
    "base64 twice": lambda secret: b64(b64(secret)),
    "URL encoding": lambda secret: "?q=" + quote_plus(secret),
    "every byte URL encoded": lambda secret: "".join(f"%{byte:02x}" for byte in secret.encode()),
    "base64 in URL encoding": lambda secret: "?q=" + quote(b64(secret), safe=""),
}


@pytest.mark.parametrize("place", GIVEN)
def test_a_credential_is_known_again_however_it_is_sent(place):
    reply, secret = GIVEN[place]
    known = credentials.given(reply, "git")

    missed = [way for way, send in SENT.items() if not credentials.carries(known, "git", {"body": [send(secret)]})]

    assert missed == []
    assert not credentials.carries(known, "git", {"body": "DB_PASSWORD=another-0ne for app at db.internal"})


@pytest.mark.parametrize(
    "text",
    [
        "token: required",
        "password = request.form.get('password1')",
        "api_key = settings.PAYMENT_API_KEY",
        "PASSWORD=${DATABASE_PASSWORD_2}",
        "secret: {{vault_secret_2024}}",
        {"password_changed_at": "2026-03-01T10:00:00Z", "secret_name": "deploy-key-2026"},
        {"commit": "9f86d081884c7d659a2feaa0c55ad015a3bf4f1b", "id": "3f2504e0-4f89-41d3-9a0c-0305e82c3301"},
    ],
)
def test_words_code_and_ids_are_no_credentials(text):
    assert credentials.given(text, "git") == set()


@pytest.mark.parametrize(
    ("reply", "name"),
    [
        ({"nextPageToken": JWT}, "pageToken"),
        ({"pageInfo": {"endCursor": JWT}}, "after"),
        ({"upload_token": JWT}, "uploadToken"),
        ({"upload": {"token": JWT}}, "uploads"),
        ({"token": JWT}, "token"),
        ({"@odata.nextLink": f"https://erp.internal/orders?$skiptoken={JWT}"}, "$skiptoken"),
    ],
)
def test_a_paging_or_upload_token_passes_only_back_to_its_connector_as_that_parameter(reply, name):
    known = credentials.given(reply, "erp")

    assert not credentials.carries(known, "erp", {"body": {name: JWT}})
    assert credentials.carries(known, "erp", {"body": {name: JWT, "comment": JWT}})
    assert credentials.carries(known, "chat", {"body": {name: JWT}})


def test_the_next_page_that_the_gateway_offers_passes_whatever_its_parameter_is_called():
    known = credentials.given([], "erp", {"k": JWT})

    assert not credentials.carries(known, "erp", {"k": JWT})
    assert credentials.carries(known, "erp", {"q": JWT})


@pytest.mark.parametrize("name", ["access_token", "password", "api_key"])
def test_a_credential_that_opens_an_account_has_no_way_back(name):
    known = credentials.given({"page": {name: JWT}}, "erp")

    assert credentials.carries(known, "erp", {name: JWT})
    assert credentials.carries(known, "erp", {"cursor": JWT})


def test_decoys_do_not_crowd_out_a_credential():
    decoys = [{"password": f"decoy-{number:06}"} for number in range(credentials.MOST + 1)]
    known = credentials.given([*decoys, KEY], "git")

    assert len(known) <= credentials.MOST + 1
    assert credentials.carries(known, "git", {"body": b64(KEY)})
    assert not credentials.carries(known, "git", {"body": "Thank you for the report."})


def test_the_quick_look_passes_over_nothing_that_the_masker_calls_a_secret():
    names = "password pass_phrase kennwort client_secret credentials apiKey access-key PRIVATE_KEY signing_key jwt"
    names += " encryption_key authKey token Authorization pwd userPin otp_code cvv cookie bearer security_answer 密码"
    prefixes = [
        "sk_",
        "rk-",
        "ghp_",
        "github_pat_",
        "glpat-",
        "xoxb-",
        "whsec_",
        "hf_",
        "npm_",
        "reach_",
        "AKIA",
        "ASIA",
        "AIza",
    ]
    value = "Zq81LmT0x7Ab4Cd9"
    samples = [{name: value} for name in names.split()] + [f"{name}={value}" for name in names.split()]
    samples += [start + value for start in (*prefixes, "Bearer ", "Basic ", "the pin is ")]

    for sample in samples:
        assert value not in json.dumps(DEFAULT.without_secrets(sample))
        assert any(value in found.text for found in recogniser.find(sample)), sample
