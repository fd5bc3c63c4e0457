"""Logging in to Amazon MSK with IAM, through AWS's own signer."""

import os
import re
from typing import Any

from tensortide.errors import InputError

_MECHANISM = "AWS_MSK_IAM"
_MECHANISM_KEYS = ("sasl.mechanism", "sasl.mechanisms")
_REGION_IN_HOST = re.compile(r"\.kafka(?:-serverless)?\.([a-z0-9-]+)\.amazonaws\.com")


def with_iam_login(settings: dict[str, Any]) -> dict[str, Any]:
    """librdkafka knows no such mechanism. It sends the signer's token as OAUTHBEARER."""
    if not any(str(settings.get(key)).upper() == _MECHANISM for key in _MECHANISM_KEYS):
        return settings
    try:
        from aws_msk_iam_sasl_signer import MSKAuthTokenProvider
    except ImportError:
        raise InputError(f"{_MECHANISM} needs an extra: pip install 'tensortide[msk]'") from None
    host = _REGION_IN_HOST.search(str(settings["bootstrap.servers"]))
    region = host[1] if host else os.environ.get("AWS_REGION", os.environ.get("AWS_DEFAULT_REGION"))
    if not region:
        raise InputError(f"{_MECHANISM}: the brokers' names show no region; set AWS_REGION")

    def token(_: str | None) -> tuple[str, float]:
        try:
            signed, expiry_ms = MSKAuthTokenProvider.generate_auth_token(region)
        except Exception as error:
            # Without credentials, the signer fails with an AttributeError.
            cause = f"no usable AWS credentials were found ({type(error).__name__})"
            raise InputError(f"{_MECHANISM}: {cause}") from None
        return signed, expiry_ms / 1000

    others = {key: value for key, value in settings.items() if key not in _MECHANISM_KEYS}
    login = {"sasl.mechanism": "OAUTHBEARER", "oauth_cb": token}
    return {"security.protocol": "SASL_SSL", **others, **login}
