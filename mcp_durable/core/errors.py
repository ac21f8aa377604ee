"""Failures that are meant to be read: each says what happened and what to do next."""


class DurableError(Exception):
    """A failure with a stable `code` for programs and a message for people. Exit status 2."""

    code = "error"

    def __init__(self, message: str, *, code: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        if code is not None:
            self.code = code


class Refusal(DurableError):
    """The request was understood and the answer is no. Exit status 1."""

    code = "refused"


class NotFound(Refusal):
    """No such id, or one that the caller may not see: the two look alike on purpose."""

    code = "not_found"


class ConfigError(DurableError):
    """The configuration or the command line is wrong."""

    code = "bad_config"
