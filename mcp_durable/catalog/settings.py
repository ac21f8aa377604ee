"""Everything under the configuration's `durable` key."""

import re
from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import AfterValidator, BeforeValidator, Field, PrivateAttr, SecretStr, WithJsonSchema

from mcp_durable.core.calls import Call
from mcp_durable.core.grants import Role
from mcp_durable.core.hints import UNSAID, Hints
from mcp_durable.core.model import Count, Duration, Model, Size
from mcp_durable.core.rules import PackName, Rule, checked_pattern, checked_rules, rule_for
from mcp_durable.core.strictness import stricter
from mcp_durable.core.units import DAY, MINUTE, parse_duration

ControlTool = Literal["wait", "calls", "cancel", "resolve", "start", "delegate"]
WebhookEvent = Literal["held", "reminder", "unknown", "ended"]
HttpUrl = Annotated[str, Field(pattern=r"^https?://\S+$")]


class Telemetry(Model):
    """Where spans and metrics go. The standard `OTEL_*` variables fill in what is left out."""

    endpoint: HttpUrl | None = None
    """The OTLP base URL, such as `http://127.0.0.1:4318`."""
    protocol: Literal["http/protobuf", "http/json", "grpc"] | None = None
    """`grpc` needs the `grpc` extra."""
    headers: dict[str, SecretStr] = {}
    """Sent with every export."""
    service_name: str | None = None
    """The `service.name` of the spans."""
    context: Literal["parent", "link"] = "parent"
    """Whether a caller's trace context becomes the parent of our spans, or a link from a trace of our own."""
    capture_payloads: bool = False
    """Put arguments and results in spans."""
    metrics: bool = True
    """Export metrics too."""
    outbox_limit: Annotated[Count, Field(ge=1)] = 1_000_000
    """How many events may wait for export before the oldest are dropped."""


class Webhook(Model):
    """A receiver of signed posts."""

    url: HttpUrl
    """Where to post."""
    secret: SecretStr
    """The signing secret, as Standard Webhooks writes it (`whsec_…`) or as plain text."""
    events: list[WebhookEvent] = ["held", "reminder", "unknown", "ended"]
    """Which posts it gets."""
    escalation: bool = False
    """It hears only of approvals that have passed their `escalate_after`."""


class Retention(Model):
    """How long the journal keeps things. Nothing open or unknown is pruned."""

    reads: Duration = DAY
    """Arguments and results of reads."""
    writes: Duration = 7 * DAY
    """Arguments and results of writes."""
    records: Duration = 90 * DAY
    """Records and their events. One with an idempotency key stays at least a week."""
    max_size: Size = 2**30
    """Past this many bytes of payloads, the oldest go sooner."""


class Captures(Model):
    """The limits of the read that keeps what a write replaces. Past one, the write is sent and cannot be undone."""

    max_size: Annotated[Size, Field(le=16 * 2**20)] = 2**20
    """The most that is kept for one write."""
    timeout: Annotated[Duration, Field(gt=0, le=MINUTE)] = 3.0
    """How long a write waits for the read before it, and its answer for the read after it."""


class OAuth(Model):
    """Accept access tokens from this issuer."""

    issuer: HttpUrl
    """The authorization server."""
    audience: str
    """This server's resource identifier, which a token must name."""
    jwks_url: HttpUrl | None = None
    """The issuer's keys. By default found through its metadata."""
    principal_claim: str = "sub"
    """The claim that names the caller."""
    roles_claim: str | list[str] = "roles"
    """The claim that lists the caller's roles, or several. Dots reach into objects."""
    operator_role: str | None = None
    """The role that may use the console."""


def _auth_shorthand(value: object) -> object:
    if value in ("tokens", "envelope", "envelopes", True):
        return {}
    return {"oauth": value} if isinstance(value, dict) and "issuer" in value else value


class Auth(Model):
    """Every HTTP request needs a bearer token. `"tokens"` is short for `{}`: envelope tokens alone."""

    oauth: OAuth | None = None
    """Also accept an OAuth issuer's access tokens."""


class RateLimit(Model):
    """A limit on the HTTP requests of each user or holder of a token, at each replica."""

    requests: Annotated[Count, Field(ge=1)]
    """How many."""
    per: Annotated[Duration, Field(gt=0)] = 1.0
    """In what time."""


def _one_or_more(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _long_enough(key: SecretStr) -> SecretStr:
    if len(key.get_secret_value().strip()) < 32:
        raise ValueError("a key needs at least 32 random characters; make one with `openssl rand -hex 32`")
    return key


def _apprise_url(url: SecretStr) -> SecretStr:
    """Only its form. Apprise knows the services, and is too heavy to load at every start."""
    text = url.get_secret_value().strip()
    if not re.fullmatch(r"[A-Za-z0-9]{1,32}://[^\x00-\x1f]*", text):
        raise ValueError("it should be an Apprise URL, such as ntfys://ntfy.sh/TOPIC")
    if re.search(r"[,\s]\w+://", text.partition("?")[0]):
        raise ValueError("it holds several URLs. Give each a place of its own in the list")
    return SecretStr(text)


def _hand_off(value: object) -> object:
    return value if value in ("auto", "off") else parse_duration(value)


@dataclass(frozen=True)
class Fault:
    """Why settings are not what their files are meant to say. While there is one, no write is sent."""

    message: str
    doubted: tuple[str, ...] = ()
    """Patterns of the tools that a rule may be meant for. Their reads are not sent either."""
    unknown: frozenset[str] = frozenset()
    """The settings of which not even an earlier value is known."""


class WrittenRule(NamedTuple):
    """Where one rule stands, and which keys it has there."""

    file: str
    pattern: str
    keys: tuple[str, ...]


class Settings(Model):
    """All optional."""

    store: SecretStr | None = None
    """A `postgresql://` URL. By default the journal is a SQLite file in the home."""
    hand_off_after: Annotated[
        Literal["auto", "off"] | float,
        BeforeValidator(_hand_off),
        WithJsonSchema({"type": ["string", "number"]}),
    ] = "auto"
    """How long a request waits before it is answered with a hand-off: `auto`, `off` or a duration."""
    schema_profile: Literal["portable", "openai-strict", "gemini", "off"] = "portable"
    """Whose limits tool schemas are repaired for."""
    max_name_length: Annotated[int, Field(ge=16, le=128, strict=True)] = 50
    """The longest name that a catalog gives a tool. A wrapped server's names stay as they are."""
    control_tools: list[ControlTool] | None = None
    """The `durable_*` tools to list, or the actions of a wrapper's one. By default wait, calls, cancel and resolve."""
    twin_window: Duration = DAY
    """How far back a new call looks for twins."""
    replay_window: Duration = 2 * MINUTE
    """How long an undelivered answer is given to a twin as its own."""
    record: Literal["payloads", "digests"] = "payloads"
    """The default of each rule's `record`."""
    pin: bool = False
    """The default of each rule's `pin`."""
    retention: Retention = Retention.model_construct()
    """How long the journal keeps things."""
    max_frame_size: Annotated[Size, Field(ge=1024)] = 64 * 2**20
    """The largest message, in either direction."""
    max_frame_depth: Annotated[int, Field(ge=8, le=400, strict=True)] = 200
    """The deepest nesting in a message."""
    max_queue: Count = 1000
    """How many calls may be held for one principal's `max_outstanding` budgets."""
    drain_timeout: Duration = 30.0
    """How long a worker that is told to stop waits for the calls in flight."""
    upstream_idle: Duration = 15 * MINUTE
    """On HTTP, stop an upstream process that has been idle this long."""
    max_upstreams: Annotated[Count, Field(ge=1)] = 256
    """On HTTP, the most upstream processes at once."""
    auth: Annotated[
        Auth | None,
        BeforeValidator(_auth_shorthand, json_schema_input_type=Auth | OAuth | Literal["tokens"] | None),
    ] = None
    """Who may call over HTTP. Required off loopback."""
    roles: dict[str, Role] | None = None
    """What each role of an OAuth token gives. Once this is set, a user with none of them gets nothing."""
    allowed_hosts: list[str] = []
    """`Host` values to accept besides loopback and the bound address."""
    allowed_origins: list[str] = []
    """`Origin` values to accept besides loopback. Pages there may call the server from a browser."""
    rate_limit: RateLimit | None = None
    """A limit on the HTTP requests of each user or holder of a token, at each replica."""
    receipts_key: str | None = None
    """An Ed25519 private key file (PEM) to sign receipts with. By default one is made in the home."""
    logins_key: Annotated[
        list[Annotated[SecretStr, AfterValidator(_long_enough)]],
        BeforeValidator(_one_or_more, json_schema_input_type=str | list[str]),
    ] = []
    """A random secret that encrypts users' logins to upstreams, or a list of them with the newest first."""
    public_url: HttpUrl | None = None
    """Where a browser reaches this server, for links to log in. By default the issuer's `audience`."""
    trace_url: HttpUrl | None = None
    """The console's link to a trace, with `{trace_id}` in it."""
    telemetry: Telemetry = Telemetry.model_construct()
    """Where spans and metrics go."""
    notify: Annotated[
        list[Annotated[SecretStr, AfterValidator(_apprise_url)]],
        BeforeValidator(_one_or_more, json_schema_input_type=str | list[str]),
    ] = []
    """Apprise URLs at which a person is told that a call needs them: Slack, ntfy, mail and many more."""
    notify_arguments: bool = False
    """Put a call's arguments in its notice, on the desktop and at each `notify` URL."""
    desktop_notices: bool = True
    """Show a notice on this machine's desktop when a call needs a person."""
    webhooks: list[Webhook] = []
    """Receivers of signed posts."""
    packs: bool | dict[PackName, bool] = True
    """`false` turns off the rules that come with mcp-durable, and `{"git": false}` those for one kind of server."""
    captures: Captures = Captures.model_construct()
    """The limits of the read that keeps what a write replaces."""
    tools: Annotated[dict[Annotated[str, AfterValidator(checked_pattern)], Rule], AfterValidator(checked_rules)] = {}
    """Rules, by pattern over `server/tool`. A pattern may end in hints, as `*/*[destructive]` does."""

    _fault: Fault | None = PrivateAttr(None)
    _other_rules: dict[str, Rule] | None = PrivateAttr(None)
    _written_rules: tuple[WrittenRule, ...] = PrivateAttr(())

    @property
    def fault(self) -> Fault | None:
        return self._fault

    def with_fault(self, fault: Fault | None) -> Self:
        settings = self.model_copy()
        settings._fault = fault
        return settings

    def also_bound_by(self, rules: dict[str, Rule]) -> Self:
        settings = self.model_copy()
        settings._other_rules = rules
        return settings

    @property
    def written_rules(self) -> tuple[WrittenRule, ...]:
        """In the order in which they apply."""
        return self._written_rules

    def written_as(self, rules: tuple[WrittenRule, ...]) -> Self:
        settings = self.model_copy()
        settings._written_rules = rules
        return settings

    def uses_pack(self, name: PackName) -> bool:
        return self.packs if isinstance(self.packs, bool) else self.packs.get(name, True)

    def rule_for(self, server: str, tool: str, hints: Hints = UNSAID) -> Rule:
        """The user's own, with nothing of a pack."""
        rule = rule_for(self.tools, server, tool, hints)
        if self._other_rules is None:
            return rule
        return stricter(rule, rule_for(self._other_rules, server, tool, hints))

    def rule_for_call(self, call: Call) -> Rule:
        return self.rule_for(call.server, call.tool, call.checkpoint.hints)
