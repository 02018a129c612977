"""The shared secret that callers present as `Authorization: Bearer KEY`."""

import hmac
import os
import re
from collections.abc import Mapping

from refexp.errors import InputError

API_KEY_VARIABLE = "REFEXP_API_KEY"
SETUP_HINT = f'export {API_KEY_VARIABLE}="$(openssl rand -hex 32)"'
UNAUTHORIZED_MESSAGE = "send this server's API key, as 'Authorization: Bearer KEY'"


def get_api_key() -> str | None:
    """Return the key, or None if unset. An empty key raises, so a lost secret fails closed."""
    key = os.environ.get(API_KEY_VARIABLE)
    if key is None:
        return None
    if not re.fullmatch(r"[!-~]{16,}", key.strip()):
        raise InputError(
            f"{API_KEY_VARIABLE} must be 16 or more ASCII characters with no space: {SETUP_HINT}"
        )
    return key.strip()  # a secret made from a file ends in a newline


def is_authorized(headers: Mapping[str, str], key: str | None) -> bool:
    """Check the bearer token. `headers` must have lowercase names or be case-insensitive."""
    if key is None:
        return True
    scheme, _, token = headers.get("authorization", "").partition(" ")
    return scheme.lower() == "bearer" and token.isascii() and hmac.compare_digest(token, key)
