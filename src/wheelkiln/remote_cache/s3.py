"""A shared compile cache in an S3 bucket, at Amazon or on any server that speaks its API."""

import io
import os
from collections.abc import Callable
from typing import TypeVar
from urllib.parse import parse_qsl, urlsplit

import botocore
import botocore.session
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from wheelkiln.system.http import SLOWEST_BYTES_PER_SECOND, Deadline, LimitExceeded

from . import base
from .base import RemoteFailure

T = TypeVar("T")

# https://docs.aws.amazon.com/AmazonS3/latest/API/ErrorResponses.html
_ADVICE = {
    "AccessDenied": "it needs s3:GetObject and s3:ListBucket, and s3:PutObject to write",
    "InvalidAccessKeyId": "check AWS_ACCESS_KEY_ID",
    "SignatureDoesNotMatch": "check AWS_SECRET_ACCESS_KEY",
}


class S3Store:
    """Keeps files below `s3://bucket/folder?region=REGION&endpoint=URL`.

    With no key in the environment, requests are anonymous and only read.
    """

    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        options = dict(parse_qsl(parts.query))
        self._bucket = parts.netloc
        self._prefix = f"{parts.path.strip('/')}/".lstrip("/")
        key, secret, token = map(_variable, base.S3_KEY_VARIABLES)
        self._can_write = bool(key)

        config = Config(
            # With a key or with UNSIGNED, botocore looks for no other credentials.
            signature_version="s3v4" if key else botocore.UNSIGNED,
            # The mode `auto`, which a variable can choose, would ask the instance's metadata.
            defaults_mode="legacy",
            retries={"mode": "standard", "total_max_attempts": base.ATTEMPTS},
            connect_timeout=base.REQUEST_SECONDS,
            # Many other servers refuse Amazon's newer checksums, and entries have their own.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        )
        region = options.get("region") or _variable("AWS_REGION", "AWS_DEFAULT_REGION")
        endpoint = options.get("endpoint") or _variable("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL")
        try:
            self._client = botocore.session.Session().create_client(
                "s3",
                region_name=region or "us-east-1",
                endpoint_url=endpoint or None,
                aws_access_key_id=key or None,
                aws_secret_access_key=secret if key else None,
                aws_session_token=token or None,
                config=config,
            )
        except (BotoCoreError, ValueError) as error:
            raise RemoteFailure(str(error)) from None

    def get(self, path: str) -> bytes | None:
        """Return a file, or None if there is none."""
        deadline = Deadline(base.REQUEST_SECONDS)

        def download() -> bytes | None:
            try:
                answer = self._client.get_object(Bucket=self._bucket, Key=self._prefix + path)
            except self._client.exceptions.NoSuchKey:
                return None
            content = io.BytesIO()
            for block in answer["Body"].iter_chunks(1 << 16):
                deadline.received += content.write(block)
                if deadline.is_abandoned or deadline.received > base.LARGEST_ENTRY:
                    raise RemoteFailure("it sent an entry of over 1 GiB")
            return content.getvalue()

        return _call("GET", deadline, download)

    def put(self, path: str, content: bytes) -> None:
        """Store a file, if there is a key to sign it with."""
        if self._can_write:
            seconds = base.REQUEST_SECONDS + len(content) / SLOWEST_BYTES_PER_SECOND
            place = {"Bucket": self._bucket, "Key": self._prefix + path}
            deadline = Deadline(min(seconds, base.LONGEST_SECONDS))
            _call("PUT", deadline, lambda: self._client.put_object(**place, Body=content))


def _call(method: str, deadline: Deadline, request: Callable[[], T]) -> T:
    try:
        return deadline.run(request)
    except ClientError as error:
        code = error.response.get("Error", {}).get("Code", "")
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        advice = f": {_ADVICE[code]}" if code in _ADVICE else ""
        raise RemoteFailure(f"it answered {method} with {status} {code}{advice}") from None
    except (BotoCoreError, LimitExceeded) as error:
        raise RemoteFailure(str(error)) from None


def _variable(*names: str) -> str:
    return next(filter(None, (os.environ.get(name, "").strip() for name in names)), "")
