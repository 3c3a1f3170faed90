"""Secrets come from a variable, or from the file that its twin ending in _FILE names. Never from a flag."""

import os
import re

HTTP_TOKEN = "LAUNCHTREE_HTTP_TOKEN"


class SettingError(Exception):
    """A security setting cannot be used. The message is one line, and never holds a secret."""


def read_secret(variable: str, most: int = 4096) -> str | None:
    value, path = os.environ.get(variable), os.environ.get(f"{variable}_FILE")
    if value and path:
        raise SettingError(f"set {variable} or {variable}_FILE, not both")
    if path:
        variable = f"the file in {variable}_FILE"
        try:
            with open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
                value = file.read(most + 1)
        except OSError as error:
            # Without the path: it is the secret itself when somebody mixed the two variables up.
            raise SettingError(f"cannot read {variable}: {error.strerror}") from None
    elif not value:
        return None
    secret = value.rstrip("\r\n")
    if not secret or len(value) > most or re.search("[\0\r\n\ud800-\udfff]", secret):
        raise SettingError(f"{variable} must hold one line of UTF-8 text, of 1 to {most} characters")
    return secret


def http_token() -> str | None:
    token = read_secret(HTTP_TOKEN)
    if token is not None and not re.fullmatch("[!-~]+", token):
        raise SettingError(f"{HTTP_TOKEN} may hold only ASCII letters, digits and punctuation")
    return token
