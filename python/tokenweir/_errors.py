"""Every error that tokenweir raises."""


class TokenweirError(Exception):
    """The base of every error."""


class InvalidRequest(TokenweirError, ValueError):
    """The request is malformed. `path` names the place, such as `messages[3].content[0]`."""

    def __init__(self, path: str, problem: str) -> None:
        super().__init__(path, problem)
        self.path = path
        self.problem = problem

    def __str__(self) -> str:
        return f"{self.path}: {self.problem}"


class InvalidOption(TokenweirError, ValueError):
    """An argument or a policy field has a value that cannot work."""


class UnknownModel(TokenweirError, ValueError):
    """The model table has no entry for this name."""


class InvalidState(TokenweirError, ValueError):
    """Saved state is damaged, or comes from a newer release."""


class UnknownRef(TokenweirError, LookupError):
    """This window holds no original under that ref."""


class ContextOverflow(TokenweirError):
    """The request cannot be made to fit. The message names what is too big."""


class SummaryDeferred(TokenweirError):
    """Raised by a summariser to skip this attempt without counting a failure."""


class SummaryFailed(TokenweirError):
    """Raised by a summariser to fail with a cause. Events quote it, so it holds no user's text."""


class InvalidLog(TokenweirError, ValueError):
    """A log cannot be read. The message names the file, the line and the cause."""


class Diverged(TokenweirError):
    """Internal: a pool offered a window a request of another conversation."""
