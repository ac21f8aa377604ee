"""A schedule's calls: the pattern that it keeps, and the draft that each firing makes from that.

It is to a schedule what `intake` is to a client's request, and reads nothing from the journal.
"""

from typing import TYPE_CHECKING

from msgspec.structs import replace

from mcp_durable.core import jsontext, twins
from mcp_durable.core.calls import UNLISTED, Call, Checkpoint, ClientInfo
from mcp_durable.core.envelopes import Envelope
from mcp_durable.core.gate import WITHHELD
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.rules import EffectClass
from mcp_durable.core.schedules import Schedule
from mcp_durable.core.tracing import TraceContext
from mcp_durable.engine import ids, intake
from mcp_durable.engine.options import BadRequest
from mcp_durable.engine.steps.authorize import Draft
from mcp_durable.engine.steps.schedules import Firing
from mcp_durable.engine.workspace import Route, Workspace
from mcp_durable.evidence.service import Evidence
from mcp_durable.upstream.contract import ClientIdentity

if TYPE_CHECKING:
    from mcp_durable.tools.finder import FoundTool

CLIENT = ClientIdentity(name="mcp-durable schedule")


def pattern(name: str, found: "FoundTool", arguments: JsonObject, envelope: Envelope, secret: bytes) -> Call:
    """What is left out is filled in for each firing."""
    tool, entry, catalog = found.tool, found.server.entry, found.server.startup.catalog
    arguments_digest = jsontext.digest(arguments, secret)
    checkpoint = Checkpoint(
        tool=tool.digest,
        entry=entry.target(secret),
        written_rule={},
        transport=entry.transport,
        credentials=list(entry.credential_origin),
        catalog=[str(path) for path in catalog.named_files],
        cwd=str(catalog.workspace),
        trust="command_line" if catalog.wrapping else catalog.trust,
        client=ClientInfo(CLIENT.revision, {}, CLIENT.name, detached=True),
        isolation=envelope.isolation,
        epoch=0,  # until it is added
        hints=tool.hints,
    )
    return Call(
        id=ids.new_id("s"),
        principal=envelope.principal,
        envelope_path=envelope.path,
        server=entry.name,
        upstream=entry.identity,
        tool=tool.name,
        effect_class=tool.effect_class,
        twin=twins.twin_digest(envelope.principal, entry.name, tool.name, arguments_digest, secret),
        arguments_digest=arguments_digest,
        checkpoint=checkpoint,
        trace=TraceContext("", ""),
        created_at=0,
        credential=entry.credential(secret),
        run=envelope.run,
        roles=envelope.roles,
        schedule=name,
    )


def firing(workspace: Workspace, evidence: Evidence, secret: bytes, schedule: Schedule, route: Route) -> Firing:
    """From the tool and its rule as that workspace has them now."""
    earlier, tool, trace_id = schedule.call, route.tool, ids.trace_id()
    assert route.entry
    assert tool.target
    # A tool that is gone or withheld keeps the digest that it had, so the firing is held for a person.
    digest = earlier.checkpoint.tool if tool.digest in (None, UNLISTED, WITHHELD) else tool.digest
    checkpoint = replace(
        earlier.checkpoint,
        tool=digest,
        hints=earlier.checkpoint.hints if route.hints is None else route.hints,
        written_rule=tool.rule.written(),
        transport=route.entry.transport,
        credentials=list(route.entry.credential_origin),
        webhooks=intake.webhook_marks(workspace.settings, secret),
        notifiers=[each.mark for each in workspace.notifiers],
        notify_arguments=workspace.settings.notify_arguments,
    )
    call = replace(
        earlier,
        id=ids.new_id("c"),
        effect_class=tool.effect_class or tool.rule.effect or earlier.effect_class,
        checkpoint=checkpoint,
        trace=TraceContext(trace_id, ids.span_id(), evidence.sampled(trace_id, None), sink=evidence.sink),
        credential=tool.target.credential,
        cost=tool.rule.cost,
    )
    fault = None
    try:
        if tool.rule.key_from and call.effect_class is not EffectClass.READ:
            intake.give_key_from(call, tool.rule.key_from, schedule.arguments, tool.target, secret)
    except BadRequest as error:
        fault = error.message.rstrip(".")
    # Nobody waits for it. So it is accepted as a call that is due at once, which any worker may send.
    return Firing(Draft(call, {"arguments": schedule.arguments}, replace(tool, starting=True)), fault)
