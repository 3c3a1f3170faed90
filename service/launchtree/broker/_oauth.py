"""The token of SASL OAUTHBEARER. Something else fetches and renews it, and each new connection reads it again."""

import os
import re

from aiokafka.abc import AbstractTokenProvider
from aiokafka.errors import KafkaConnectionError

from launchtree.broker._secrets import SettingError, read_secret

_TOKEN = "LAUNCHTREE_SASL_TOKEN"
_EXTENSIONS = "LAUNCHTREE_SASL_EXTENSIONS"
_MAX_CHARACTERS = 2**15


class Token(AbstractTokenProvider):  # type: ignore[misc]
    def __init__(self) -> None:
        _read()
        pairs = [pair.strip() for pair in os.environ.get(_EXTENSIONS, "").split(",") if pair.strip()]
        if not all(re.fullmatch("[A-Za-z]+=[ -~]+", pair) for pair in pairs):
            raise SettingError(f"{_EXTENSIONS} takes NAME=VALUE, or several with commas between")
        self._extensions = dict(pair.split("=", 1) for pair in pairs)

    async def token(self) -> str:
        try:
            return _read()
        except SettingError as error:  # It is being replaced, and aiokafka tries again after this kind of error.
            raise KafkaConnectionError(str(error)) from None

    def extensions(self) -> dict[str, str]:
        return self._extensions


def _read() -> str:
    token = read_secret(_TOKEN, _MAX_CHARACTERS)
    if token is None:
        raise SettingError(f"OAUTHBEARER needs {_TOKEN} or {_TOKEN}_FILE")
    return token
