"""Which failures are worth another try, and which need a person."""


class BrokerError(Exception):
    """Kafka cannot be used as configured. The message is one line that says why."""


class Unreachable(BrokerError):
    """No broker answers, which may pass."""


class TooFewBrokers(Unreachable):
    """Some answer, but fewer than a new topic needs for its replicas."""


def is_fatal(error: BaseException) -> bool:
    """Whether an error of aiokafka's says that we may not log in, or may not do what we tried."""
    from aiokafka import errors

    return isinstance(
        error,
        errors.AuthenticationFailedError
        | errors.AuthenticationMethodNotSupported
        | errors.SaslAuthenticationFailed
        | errors.UnsupportedSaslMechanismError
        | errors.IllegalSaslStateError
        | errors.TopicAuthorizationFailedError
        | errors.GroupAuthorizationFailedError
        | errors.ClusterAuthorizationFailedError
        | errors.TransactionalIdAuthorizationFailed,
    )
