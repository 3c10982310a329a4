import time

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec

from tests.system import System

EXCHANGE = "urn:ietf:params:oauth:grant-type:token-exchange"


class Provider(System):
    """An identity provider that publishes one key."""

    def __init__(self):
        super().__init__()
        self.rotate("first")
        self.settings = {"issuer": "https://id.example", "audience": "reach", "jwks_url": f"{self.url}/keys"}

    def rotate(self, name):
        self.name, self.key = name, ec.generate_private_key(ec.SECP256R1())
        public = jwt.algorithms.ECAlgorithm.to_jwk(self.key.public_key(), as_dict=True) | {"kid": name}
        self.reply = lambda seen: {"keys": [public]}

    def token(self, key=None, algorithm="ES256", **claims):
        claims = {"iss": "https://id.example", "aud": "reach", "sub": "u-17", "exp": int(time.time()) + 60, **claims}
        present = {name: value for name, value in claims.items() if value is not None}
        return jwt.encode(present, None if algorithm == "none" else key or self.key, algorithm, {"kid": self.name})

    def session(self, **claims):
        return {"grant_type": EXCHANGE, "subject_token": self.token(**claims)}

    def agent(self, company, *tools, **rules):
        settings = {"user": "verified", "identity_provider": self.settings}
        session = self.session(email="Ben@example.com", branch="B7")
        return company.agent(*tools, settings=settings, session=session, **rules)


@pytest.fixture
def provider():
    provider = Provider()
    yield provider
    provider.stop()


@pytest.fixture
def pair(company):
    return company.staff("ana", "security", is_superuser=True), company.staff("sam", "security")
