"""The names of those who call and those who approve. Each begins with its kind."""

LOCAL = "local:"
"""This machine's user: `local:USER:FOLDER` as a caller, and `local:USER` as an approver."""
OAUTH = "oauth:"
"""Someone whom the OAuth issuer vouches for."""
OPERATOR = "operator:"
"""The holder of a token from `mcp-durable operator`, which calls no tool."""
ROLE = "role:"
"""No principal. Among a rule's approvers, it stands for everyone who has that role."""

KINDS = (LOCAL, OAUTH, OPERATOR)


def full_name(written: str) -> str:
    """People write an issuer's user as the issuer does, with no kind. A pattern that begins with `*` needs none."""
    return written if written.startswith((*KINDS, "*")) else OAUTH + written


def public(party: str) -> str:
    """For what leaves this machine, which names no OS user and no folder."""
    return "local" if party.startswith(LOCAL) else party
