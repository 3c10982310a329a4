"""Every environment variable that the gateway reads, with its default. `reach reference` prints them."""

from typing import NamedTuple

MB = 1024 * 1024


class Variable(NamedTuple):
    meaning: str
    default: str | int = ""
    otherwise: str = ""  # A default that has to be worked out, in words.

    @property
    def shown(self) -> str:
        return self.otherwise or (f"`{self.default}`" if self.default != "" else "")


_GENERATED = "generated in `REACH_HOME`"

VARIABLES = {
    "REACH_HOME": Variable(
        "The embedded database and generated keys. The default follows `XDG_DATA_HOME`.",
        otherwise="`~/.local/share/agent-reach`",
    ),
    "DATABASE_URL": Variable(
        "`postgresql://user:password@host:5432/name?sslmode=verify-full`, with the password percent-encoded.",
        otherwise="embedded",
    ),
    "BROKER_URL": Variable("A Celery broker: Redis or RabbitMQ.", otherwise="a queue in the database"),
    "REACH_PUBLIC_URL": Variable(
        "The address in links, with no path. Its host is accepted in `Host`. It must be `https` unless it is loopback.",
        otherwise="where `reach up` last listened",
    ),
    "REACH_ALLOWED_HOSTS": Variable("More names to accept in `Host`, separated by commas. Loopback names always are."),
    "REACH_TRUSTED_PROXIES": Variable(
        "The addresses or networks whose `X-Forwarded-For` and `X-Forwarded-Proto` are believed.", "127.0.0.0/8,::1"
    ),
    "REACH_ENCRYPTION_KEYS": Variable("Encrypt secrets, parameters and results; newest first.", otherwise=_GENERATED),
    "REACH_DIGEST_KEY": Variable("Keys the digests.", otherwise=_GENERATED),
    "REACH_SIGNING_KEY": Variable("Signs the audit chain and the tokens that systems get.", otherwise=_GENERATED),
    "REACH_COOKIE_KEY": Variable("Signs staff logins.", otherwise=_GENERATED),
    "REACH_SECRET_<CONNECTOR>__<NAME>": Variable("A connector's secret."),
    "REACH_FILE_ROOTS": Variable("The only local folders that file and SQLite connectors may reach, split by `:`."),
    "REACH_OIDC_ISSUER": Variable(
        "The issuer of the company's identity provider. Its discovery document must name the same."
    ),
    "REACH_OIDC_CLIENT_ID": Variable("The gateway's client at that provider."),
    "REACH_OIDC_CLIENT_SECRET": Variable("That client's secret."),
    "REACH_OIDC_GROUPS": Variable(
        "JSON that maps the provider's groups to `security`, `approvers`, `auditors` and `revealers`."
    ),
    "REACH_OIDC_GROUP_CLAIM": Variable(
        "The claim that lists a person's groups: a name, or a path such as `realm_access.roles`.", "groups"
    ),
    "REACH_OIDC_SCOPES": Variable(
        "Asked for beside `openid`. Some providers send groups only for a scope such as `groups`.", "profile email"
    ),
    "REACH_OIDC_NAME": Variable("The provider's name on the login button."),
    "REACH_SIGN_IN_TOKEN_SECONDS": Variable("How long a signed-in person's access token lasts; 3600 at most.", 600),
    "REACH_TIME_ZONE": Variable("The zone in which the admin shows times.", "UTC"),
    "EMAIL_URL": Variable("For notifications: `smtp+tls://user:password@host:587`.", otherwise="no email"),
    "REACH_EMAIL_FROM": Variable("Their sender.", otherwise="`agent-reach@` and the public host"),
    "REACH_EMAIL_TOKEN_URL": Variable("To log in to the mail server with OAuth: the token endpoint."),
    "REACH_EMAIL_CLIENT_ID": Variable("The OAuth client's id."),
    "REACH_EMAIL_CLIENT_SECRET": Variable("Its secret."),
    "REACH_EMAIL_SCOPE": Variable("The scope that it asks for.", "https://outlook.office365.com/.default"),
    "REACH_NOTIFY_URLS": Variable("For notifications by chat: apprise URLs, separated by spaces or line breaks."),
    "REACH_MAX_REQUEST_BYTES": Variable("An agent's request.", MB),
    "REACH_MAX_NESTING": Variable("The depth of JSON.", 64),
    "REACH_MAX_REPLY_BYTES": Variable("A system's reply, after decompression.", 10 * MB),
    "REACH_MAX_DOCUMENT_BYTES": Variable("An API document.", 20 * MB),
    "REACH_MAX_CALLS_IN_FLIGHT": Variable("In each web process. One connector can have half of them.", 2000),
    "REACH_MAX_BYTES_IN_FLIGHT": Variable("Of large values in each process. One agent can have half.", 32 * MB),
    "REACH_MAX_LOG_BYTES": Variable(
        "Of large events in a minute, from each process. An agent gets half, and as much for kept results.",
        512 * MB,
    ),
    "REACH_ADMIN_THREADS": Variable("Admin requests at once in each web process, each with a connection.", 8),
    "REACH_DRAIN_SECONDS": Variable("Time for requests in flight at a stop.", 20),
    "REACH_AUDIT_RETENTION_DAYS": Variable("Archive and drop older events.", otherwise="for ever"),
    "REACH_AUDIT_PARAMS_DAYS": Variable("Delete older encrypted parameters.", otherwise="as long as the event"),
    "REACH_AUDIT_RESULT_DAYS": Variable("Delete older encrypted results; 0 keeps them as long as the event.", 30),
    "REACH_AUDIT_RESULT_BYTES": Variable("Keep only the start of a larger result.", 65536),
    "REACH_AUDIT_ARCHIVE_DIR": Variable("Where archives go.", otherwise="`REACH_HOME/archive`"),
    "REACH_AUDIT_CHECKPOINT_FILE": Variable(
        "Where checkpoints are copied.", otherwise="`REACH_HOME/checkpoints.jsonl`"
    ),
    "REACH_AUDIT_OLD_KEYS_FILE": Variable("Public keys that signed earlier checkpoints."),
    "REACH_METRICS_TOKEN": Variable("The bearer token for `/metrics`, which is closed without one."),
    "OTEL_EXPORTER_OTLP_ENDPOINT": Variable("Turns on trace export. OpenTelemetry's other variables apply."),
    "REACH_LOG_LEVEL": Variable("`DEBUG`, `INFO`, `WARNING` or `ERROR`.", "INFO"),
    "REACH_LOG_FORMAT": Variable("`text` or `json`.", otherwise="`text` on a terminal, else `json`"),
}
