"""A shared compile cache in an S3 bucket, at Amazon or on any server that speaks its API."""

from __future__ import annotations

import hashlib
import hmac
import os
import re
import time

from .http import HttpBackend

_ALGORITHM = "AWS4-HMAC-SHA256"
_ERROR_CODE = re.compile(rb"<Code>(\w{1,64})</Code>")
_ADVICE = {
    "AccessDenied": "it needs s3:GetObject and s3:ListBucket, and s3:PutObject to write",
    "AuthorizationHeaderMalformed": "add the bucket's ?region= to the URL",
    "PermanentRedirect": "add the bucket's ?region= to the URL",
    "InvalidAccessKeyId": "check AWS_ACCESS_KEY_ID",
    "SignatureDoesNotMatch": "check AWS_SECRET_ACCESS_KEY",
}


class S3Backend(HttpBackend):
    """Keeps entries below `s3://bucket/folder?region=REGION&endpoint=URL`.

    Requests are signed here, since the launcher can import nothing but the standard library.
    With no key in the environment they are anonymous, and only read.
    """

    def put(self, key: str, blob: bytes) -> None:
        """Upload an entry, if there is a key to sign it with."""
        if _variable("AWS_ACCESS_KEY_ID"):
            super().put(key, blob)

    def _address(self, method: str, path: str, body: bytes) -> tuple[str, dict[str, str]]:
        from urllib.parse import parse_qsl, quote, urlsplit

        remote = urlsplit(self._settings.remote)
        options, bucket = dict(parse_qsl(remote.query)), remote.netloc
        region = options.get("region") or _variable("AWS_REGION", "AWS_DEFAULT_REGION")
        endpoint = options.get("endpoint") or _variable("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL")
        region = region or "us-east-1"
        if endpoint:
            base = f"{endpoint.rstrip('/')}/{bucket}"
        elif "." in bucket:
            # Amazon's certificate doesn't cover a host name with such a bucket in it.
            base = f"https://s3.{region}.amazonaws.com/{bucket}"
        else:
            base = f"https://{bucket}.s3.{region}.amazonaws.com"
        url = base + quote(f"{remote.path.rstrip('/')}/{path}")
        is_signed = _variable("AWS_ACCESS_KEY_ID")
        return url, _signed_headers(method, url, body, region) if is_signed else {}

    def _explain(self, method: str, status: int, answer: bytes) -> str:
        found = _ERROR_CODE.search(answer)
        code = found[1].decode() if found else ""
        if not code or (method, code) == ("GET", "NoSuchKey"):
            return super()._explain(method, status, answer)
        advice = f": {_ADVICE[code]}" if code in _ADVICE else ""
        return f"it answered {method} with {status} {code}{advice}"


def _variable(*names: str) -> str:
    return next(filter(None, (os.environ.get(name, "").strip() for name in names)), "")


def _signed_headers(method: str, url: str, body: bytes, region: str) -> dict[str, str]:
    """Return the headers of AWS Signature Version 4 for a request that has no query."""
    from urllib.parse import urlsplit

    parts, now = urlsplit(url), time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    content = hashlib.sha256(body).hexdigest()
    # In the order of their names, as the signature needs.
    headers = {"host": parts.netloc, "x-amz-content-sha256": content, "x-amz-date": now}
    if _variable("AWS_SESSION_TOKEN"):
        headers["x-amz-security-token"] = _variable("AWS_SESSION_TOKEN")
    names, lines = ";".join(headers), [f"{name}:{value}" for name, value in headers.items()]
    request = "\n".join([method, parts.path, "", *lines, "", names, content])
    scope = [now[:8], region, "s3", "aws4_request"]
    text = "\n".join(
        [_ALGORITHM, now, "/".join(scope), hashlib.sha256(request.encode()).hexdigest()]
    )
    signature = f"AWS4{_variable('AWS_SECRET_ACCESS_KEY')}".encode()
    for part in (*scope, text):
        signature = hmac.digest(signature, part.encode(), "sha256")
    credential = "/".join([_variable("AWS_ACCESS_KEY_ID"), *scope])
    headers["Authorization"] = (
        f"{_ALGORITHM} Credential={credential}, SignedHeaders={names}, Signature={signature.hex()}"
    )
    return headers
