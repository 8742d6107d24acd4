"""Uploads with twine: `URL FILE [ATTESTATION]`. The last line of output is the answer, as JSON.

twine's own command wraps and colours the server's answer, so the log's filter would miss a secret
in it. This runs as a separate process so that it can be ended when it hangs.
"""

import json
import os
import sys

import requests
from twine import exceptions, settings
from twine.commands import upload

_TEXT_LENGTH = 2000


def main(url: str, files: list[str]) -> dict[str, object]:
    """Upload the files, and return the server's status and text.

    The status is None if the server didn't answer, and 0 if twine itself refused.
    """
    try:
        options = settings.Settings(
            repository_url=url,
            username=os.environ.get("TWINE_USERNAME"),
            password=os.environ.get("TWINE_PASSWORD"),
            cacert=os.environ.get("TWINE_CERT"),
            client_cert=os.environ.get("TWINE_CLIENT_CERT"),
            attestations=len(files) > 1,
            non_interactive=True,
            disable_progress_bar=True,
        )
        upload.upload(options, files)
    except requests.RequestException as error:
        if (response := error.response) is None:
            return {"status": None, "text": type(error).__name__}
        # Whole words, so that no secret is cut in two.
        text = f"{response.reason}: {response.text} "[:_TEXT_LENGTH].rpartition(" ")[0]
        pause = response.headers.get("Retry-After")
        return {"status": response.status_code, "text": text, "retry_after": pause}
    except exceptions.TwineException as error:
        return {"status": 0, "text": str(error)}
    return {"status": 200, "text": ""}


if __name__ == "__main__":
    print(json.dumps(main(sys.argv[1], sys.argv[2:]), ensure_ascii=False))
