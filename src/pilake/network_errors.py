"""Tells a failure of the network, which a retry may get past, from any other exception."""

import errno

# The classes are named, so that no library is imported only to ask about its errors.
_NETWORK_ERRORS = {
    "builtins": ("ConnectionError", "TimeoutError"),
    "socket": ("gaierror",),
    "ssl": ("SSLEOFError",),
    "http": ("IncompleteRead",),
    "httpx": ("NetworkError", "TimeoutException", "RemoteProtocolError"),
    "obstore": ("GenericError",),
    "redis": ("ConnectionError", "TimeoutError"),
    "requests": ("ConnectionError", "Timeout", "ChunkedEncodingError"),
    "urllib3": ("MaxRetryError", "ProtocolError", "TimeoutError"),
}
_NETWORK_ERRNOS = (errno.ENETDOWN, errno.ENETUNREACH, errno.EHOSTUNREACH)


def is_network_error(error: BaseException) -> bool:
    """A library may wrap the error in its own, so its declared cause counts too."""
    seen: list[BaseException] = []
    cause: object = error
    while isinstance(cause, BaseException) and cause not in seen:
        seen.append(cause)
        cause = cause.__cause__ or getattr(cause, "reason", None)  # urllib keeps it in `reason`.
    classes = [kind for one in seen for kind in type(one).__mro__]
    return any(kind.__name__ in _NETWORK_ERRORS.get(kind.__module__.partition(".")[0], ()) for kind in classes) or any(
        isinstance(one, OSError) and one.errno in _NETWORK_ERRNOS for one in seen
    )
