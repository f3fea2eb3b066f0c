"""Prints `reachable` if the model hub answers, and `unreachable` otherwise.

The tests that download a model skip on this verdict alone. It uses none of traind's code, so a
fault in traind cannot turn a failure into a skip.
"""

import os
import ssl
import urllib.error
import urllib.request


def hub_answers() -> bool:
    """Returns whether the hub is up. A refusal such as 404 is an answer, but an outage is not."""
    for variable in ("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"):
        if os.environ.get(variable, "").lower() in ("1", "on", "yes", "true"):
            return False
    hub = os.environ.get("HF_ENDPOINT") or "https://huggingface.co"
    url = hub.rstrip("/") + "/distilbert/distilgpt2/resolve/main/config.json"
    try:
        urllib.request.urlopen(urllib.request.Request(url, method="HEAD"), timeout=20).close()
    except urllib.error.HTTPError as error:
        return error.code < 500 and error.code not in (408, 429)
    except OSError as error:
        # Python may trust other authorities than traind does, so the tests must decide.
        return isinstance(getattr(error, "reason", None), ssl.SSLCertVerificationError)
    return True


if __name__ == "__main__":
    print("reachable" if hub_answers() else "unreachable")
