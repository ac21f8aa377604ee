"""Which traces are exported: the sampler that `OTEL_TRACES_SAMPLER` names.

It leaves the choice to the OpenTelemetry SDK. Importing that costs a third of a second, so the default sampler, which
only follows the caller, does without it.
"""

from typing import TYPE_CHECKING

from mcp_durable.core.tracing import TraceContext
from mcp_durable.evidence.variables import Variables

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import sampling

_DEFAULT = "parentbased_always_on"
_OTHERS = ("parentbased_always_off", "parentbased_traceidratio", "always_on", "always_off", "traceidratio")


def _sdk_sampler(name: str, variables: Variables) -> "sampling.Sampler":
    from opentelemetry.sdk.trace import sampling

    sampler: sampling.Sampler = sampling.ALWAYS_ON
    if name.endswith("always_off"):
        sampler = sampling.ALWAYS_OFF
    elif name.endswith("traceidratio"):
        sampler = sampling.TraceIdRatioBased(variables.number("OTEL_TRACES_SAMPLER_ARG", 1, 0, 1))
    if name.startswith("parentbased_"):
        return sampling.ParentBased(sampler)
    return sampler


class Sampler:
    def __init__(self, variables: Variables) -> None:
        name = variables.choice("OTEL_TRACES_SAMPLER", _DEFAULT, *_OTHERS)
        self._sampler = None if name == _DEFAULT else _sdk_sampler(name, variables)

    def sampled(self, trace_id: str, parent: TraceContext | None) -> bool:
        if self._sampler is None:
            return parent is None or parent.sampled
        from opentelemetry import trace
        from opentelemetry.sdk.trace.sampling import Decision

        span = trace.INVALID_SPAN
        if parent is not None:
            flags = trace.TraceFlags(parent.sampled)
            remote = trace.SpanContext(int(parent.trace_id, 16), int(parent.span_id, 16), True, flags)
            span = trace.NonRecordingSpan(remote)
        result = self._sampler.should_sample(trace.set_span_in_context(span), int(trace_id, 16), "")
        return result.decision is Decision.RECORD_AND_SAMPLE
