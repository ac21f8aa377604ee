"""The stricter of two rules for one tool, for when neither may lift what the other asks."""

from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.rules import BY_CAUTION, Approval, EffectClass, Rule

_DEDUPE_BY_CAUTION = ("off", "undelivered", "always")


def _effect(first: EffectClass | None, second: EffectClass | None) -> EffectClass | None:
    """`None` leaves it to the tool's annotations, which may give any class."""
    if first and second:
        return max(first, second, key=BY_CAUTION.index)
    return None if (first or second) in (None, EffectClass.READ) else EffectClass.WRITE


def _approvers(first: list[str] | None, second: list[str] | None) -> list[str] | None:
    """`None` is any operator."""
    if first is None or second is None:
        return first or second
    return [each for each in first if each in second] or second


def _approval(first: Approval | None, second: Approval | None) -> Approval | None:
    if first is None or second is None:
        return first or second
    # Conditions have no "or", so where the two differ, every call is asked for.
    same_conditions = list(map(str, first.when)) == list(map(str, second.when))
    changes = {
        "when": first.when if same_conditions else [],
        "by": _approvers(first.by, second.by),
        "elicit": first.elicit and second.elicit,
        "expires": min(first.expires, second.expires),
    }
    return first.model_copy(update=changes)


def _switch(first: object, second: object, strict: object) -> object:
    """`None` leaves it to a default, which may be the strict value."""
    if strict in (first, second):
        return strict
    return first if first == second else None


def stricter(rule: Rule, other: Rule) -> Rule:
    """What restricts nothing, such as a name or a job, is that of `rule`."""
    rates = filter(None, (rule.rate_limit, other.rate_limit))
    caps = filter(None, (rule.max_concurrent, other.max_concurrent))
    strictest: JsonObject = {
        "hide": rule.hide or other.hide,
        "pin": _switch(rule.pin, other.pin, True),
        "record": _switch(rule.record, other.record, "digests"),
        "effect": _effect(rule.effect, other.effect),
        "approval": _approval(rule.approval, other.approval),
        "deny": [*rule.deny, *other.deny] if other.deny else rule.deny,
        "rate_limit": min(rates, key=lambda each: each.requests / each.per, default=None),
        "max_concurrent": min(caps, key=lambda each: each.calls, default=None),
        "deadline": min((each for each in (rule.deadline, other.deadline) if each is not None), default=None),
        "dedupe": max(rule.dedupe, other.dedupe, key=_DEDUPE_BY_CAUTION.index),
        "cost": max(rule.cost, other.cost),
        "resolve": "operator" if other.resolve == "operator" else rule.resolve,
    }
    changes = {name: value for name, value in strictest.items() if value is not getattr(rule, name)}
    return rule.model_copy(update=changes) if changes else rule
