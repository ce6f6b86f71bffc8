"""Settings: each is a flag of `stilltrue worker`, and a `STILLTRUE_…` variable."""

import os
import re
from typing import TYPE_CHECKING, Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from stilltrue_resolver import FactKey, Parser, Refused

from .errors import BadSettings

if TYPE_CHECKING:
    from stilltrue_resolver.engine import EmbeddingModel

_BROKER = re.compile(r"(\[[0-9a-fA-F:]+\]|[\w.-]+)(:\d{1,5})?").fullmatch
_PREFIX = re.compile(r"[A-Za-z0-9._-]{1,200}").fullmatch
_REDIS_SCHEMES = ("redis", "rediss", "unix", "redis+sentinel", "rediss+sentinel")
_Mechanism = Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER", "AWS_MSK_IAM"]


class Settings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Where Kafka and Redis are, and how workers and clients use them. Checked on creation."""

    kafka: str = "127.0.0.1:9092"
    redis: str = "redis://127.0.0.1:6379"
    prefix: str = "stilltrue"
    fact_key: str = "fact_id"
    partitions: Annotated[int, Meta(ge=1)] = 8
    replicas: Annotated[int, Meta(ge=1)] | None = None  # by default one for each broker, up to 3
    processes: Annotated[int, Meta(ge=1, le=256)] = 1
    http: str = "127.0.0.1:6066"  # or "off"
    http_tokens: str | None = None  # the tokens that a worker accepts, as JSON
    token: str | None = None  # the token that a client sends
    embedding_model: str = "auto"  # or "off", a folder, or a name on the model hub
    kafka_tls: bool = False
    kafka_ca_file: str | None = None
    kafka_cert_file: str | None = None
    kafka_key_file: str | None = None
    kafka_sasl: _Mechanism | None = None
    kafka_username: str | None = None
    kafka_password: str | None = None
    kafka_token_url: str | None = None
    kafka_token_file: str | None = None
    kafka_oauth_scope: str | None = None
    kafka_oauth_extensions: str | None = None  # name=value, with commas between
    kafka_aws_region: str | None = None

    @classmethod
    def load(cls, **overrides: Any) -> "Settings":
        """Take each setting from `overrides` unless it is None, else the environment or default."""
        env = {name: os.environ.get(variable(name), "").strip() for name in cls.__struct_fields__}
        values = {name: value for name, value in env.items() if value}
        values |= {name: value for name, value in overrides.items() if value is not None}
        try:
            return msgspec.convert(values, cls, strict=False)
        except msgspec.ValidationError as error:
            raise BadSettings(f"{error}.".replace("`$.", "the setting `")) from None

    def __post_init__(self) -> None:
        if not all(map(_BROKER, self.brokers)):
            raise BadSettings(f"{variable('kafka')} must be host:port, or several with commas.")
        if self.redis.partition("://")[0] not in _REDIS_SCHEMES:
            raise BadSettings(f"{variable('redis')} must be a URL such as redis://host:6379.")
        if not _PREFIX(self.prefix):
            raise BadSettings(f"{variable('prefix')} may hold only letters, digits and . _ -")
        self._check_sasl()
        try:
            self.parser()
        except Refused as refusal:
            raise BadSettings(str(refusal)) from None

    def _check_sasl(self) -> None:
        """Raise unless exactly the settings that the SASL mechanism needs are given."""
        needed = ["sasl", "username", "password"]
        if self.kafka_sasl == "AWS_MSK_IAM":
            needed = ["sasl", "aws_region"]
        elif self.kafka_sasl == "OAUTHBEARER":
            needed = ["sasl", "token_file"] if self.kafka_token_file else [*needed, "token_url"]
        names = "sasl", "username", "password", "token_url", "token_file", "aws_region"
        given = {name for name in names if getattr(self, f"kafka_{name}")}
        if given and given != set(needed):
            listed = ", ".join(variable(f"kafka_{name}") for name in needed)
            raise BadSettings(f"{listed} go together, and with no other way to log in.")
        if self.kafka_token_url and not self.kafka_token_url.startswith(("https://", "http://")):
            raise BadSettings(f"{variable('kafka_token_url')} must start with https://.")

    def __repr__(self) -> str:  # the other settings may hold secrets
        return f"Settings(kafka={self.kafka!r}, prefix={self.prefix!r}, ...)"

    @property
    def brokers(self) -> list[str]:
        """The `host:port` of each bootstrap broker."""
        return [broker.strip() for broker in self.kafka.split(",")]

    def topic(self, name: str) -> str:
        """Return the full name of a topic or consumer group, with the prefix."""
        return f"{self.prefix}.{name}"

    def model(self) -> "EmbeddingModel":
        """Return the embedding model that the settings name, without loading it."""
        from stilltrue_resolver.engine import EmbeddingModel  # slow, and clients do not need it

        model = EmbeddingModel(self.embedding_model)
        if problem := model.problem():
            raise BadSettings(f"{variable('embedding_model')} {problem}.")
        return model

    def parser(self) -> Parser:
        """Return a message parser for this prefix and fact key."""
        return Parser(self.prefix, FactKey.from_setting(self.fact_key))


def variable(setting: str) -> str:
    """Return the name of a setting's environment variable."""
    return f"STILLTRUE_{setting.upper()}"
