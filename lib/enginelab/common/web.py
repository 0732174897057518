"""Plain blocking HTTP, for everything that is not measured: health, versions, metrics."""

import http.client
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

_MAX_BYTES = 8 << 20


@dataclass(frozen=True)
class Response:
    status: int | None  # None if there was no answer
    text: str

    @property
    def ok(self) -> bool:
        return self.status == 200 or self.status == 201

    def json(self) -> dict[str, Any]:
        """Empty unless the answer is a successful JSON object."""
        try:
            document = json.loads(self.text)
        except (ValueError, RecursionError):
            return {}
        return document if self.ok and isinstance(document, dict) else {}


def call(
    url: str,
    body: object = None,
    *,
    headers: Mapping[str, str] | None = None,
    timeout_s: float = 5,
    head: bool = False,
) -> Response:
    """GET or HEAD, or POST a file or JSON.

    It uses no proxy and follows no redirect, so a key goes nowhere else.
    """
    parts = urlsplit(url)
    sent = dict(headers or {})
    target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
    kind = http.client.HTTPSConnection if parts.scheme == "https" else http.client.HTTPConnection
    connection = kind(parts.netloc, timeout=timeout_s, blocksize=1 << 20)
    try:
        if isinstance(body, Path):
            with body.open("rb") as file:
                connection.request("POST", target, file, sent | {"Content-Length": str(body.stat().st_size)})
        elif body is not None:
            connection.request("POST", target, json.dumps(body), sent | {"Content-Type": "application/json"})
        else:
            connection.request("HEAD" if head else "GET", target, headers=sent)
        response = connection.getresponse()
        if "event-stream" in response.getheader("Content-Type", ""):  # it may never end
            return Response(response.status, "")
        return Response(response.status, response.read(_MAX_BYTES).decode(errors="replace"))
    except (OSError, ValueError, http.client.HTTPException) as fault:
        return Response(None, str(fault))
    finally:
        connection.close()
