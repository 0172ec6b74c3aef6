"""Hosts show the messages of these errors to users, so none holds a URL, a token or state."""


class SaverError(Exception):
    """Every error of the saver and the store derives from this one."""

    request_id: str | None = None
    """The `x-ms-client-request-id` of the request that failed, if one did."""


class ConfigurationError(SaverError, ValueError):
    """An argument or setting is wrong, or does not match what is stored."""


class StateTooLargeError(SaverError, ValueError):
    """A checkpoint, a write or a memory is over the size limit. Nothing was stored."""


class StoreUnavailableError(SaverError):
    """A failure that may pass outlasted the retries. A write may or may not have been stored."""


class AccessDeniedError(SaverError):
    """No token could be had, or the store would not accept it."""


class StoreRefusedError(SaverError):
    """The store rejected a request, and would do so again."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class DamagedThreadError(SaverError):
    """Part of the state or memory that was asked for is missing or unreadable."""


class TransferError(SaverError):
    """Some threads or memories were not transferred. The others were."""

    def __init__(self, message: str, refused: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.refused = refused or {}
        """The reason for each, by its id."""


class CrashRunError(SaverError):
    """A run of `crash_runs` could not be finished. If the graph raised an error, that is the cause."""

    def __init__(self, message: str, point: str = "") -> None:
        super().__init__(message)
        self.point = point
        """Pass this as `only` to replay the run."""
