"""The exceptions of ucxx."""

import aioucx


class UCXError(aioucx.Error):
    """The base of them all. Where an aioucx error lies behind one, it is the `__cause__`."""

    def __init_subclass__(cls) -> None:
        # ucxx exports its classes as UCX..., but they call themselves UCXX...
        if cls.__module__ == __name__:
            cls.__name__ = cls.__name__.replace("UCX", "UCXX")


UCXError.__name__ = "UCXXError"


class UCXBusyError(UCXError):
    """The port is taken."""


class UCXCanceledError(UCXError):
    """The endpoint ended while the operation was waiting."""


class UCXCloseError(UCXError):
    """The endpoint was already closed on this side."""


class UCXConnectionResetError(UCXError):
    """The peer closed, aborted or died."""


class UCXEndpointTimeoutError(UCXError):
    """The peer was silent for `peer_timeout`."""


class UCXInvalidAddrError(UCXError):
    """The bytes are not a worker address."""


class UCXInvalidParamError(UCXError):
    """An option has a value that makes no sense."""


class UCXMessageTruncatedError(UCXError):
    """The message did not fit the buffer. It is consumed, and the endpoint lives on."""


class UCXNoDeviceError(UCXError):
    """`UCX_NET_DEVICES` names an interface that has no address."""


class UCXNotConnectedError(UCXError):
    """Nobody listens at that address."""


class UCXUnsupportedError(UCXError):
    """The operation needs something that aioucx lacks, such as access to GPU memory."""


UCXCanceled = UCXCanceledError
UCXMsgTruncated = UCXMessageTruncatedError


# The rest are never raised. They exist so that `except` clauses that name them still run.
class UCXAlreadyExistsError(UCXError): ...


class UCXBufferTooSmallError(UCXError): ...


class UCXConfigError(UCXError): ...


class UCXExceedsLimitError(UCXError): ...


class UCXFirstEndpointFailureError(UCXError): ...


class UCXFirstLinkFailureError(UCXError): ...


class UCXIOError(UCXError): ...


class UCXLastEndpointFailureError(UCXError): ...


class UCXLastLinkFailureError(UCXError): ...


class UCXNoElemError(UCXError): ...


class UCXNoMemoryError(UCXError): ...


class UCXNoMessageError(UCXError): ...


class UCXNoProgressError(UCXError): ...


class UCXNoResourceError(UCXError): ...


class UCXNotImplementedError(UCXError): ...


class UCXOutOfRangeError(UCXError): ...


class UCXRejectedError(UCXError): ...


class UCXShmemSegmentError(UCXError): ...


class UCXSomeConnectsFailedError(UCXError): ...


class UCXTimedOutError(UCXError): ...


class UCXUnreachableError(UCXError): ...
