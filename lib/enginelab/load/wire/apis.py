"""The APIs by the names that studies use, and the URLs that people type for them."""

import re
from urllib.parse import urlsplit, urlunsplit

from enginelab.common.text import unknown
from enginelab.load.wire import ollama, openai, tgi, triton
from enginelab.load.wire.dialect import Dialect

APIS: dict[str, Dialect] = {
    "completions": openai.COMPLETIONS,
    "chat": openai.CHAT,
    "ollama": ollama.GENERATE,
    "triton_generate": triton.GENERATE_STREAM,  # before TGI's, whose route is the end of this one
    "huggingface_generate": tgi.GENERATE_STREAM,
}
_SYNONYMS = {
    "tgi": "huggingface_generate",
    "triton": "triton_generate",
    "generate": "triton_generate",
    "vision": "chat",
    "multimodal": "chat",
    "openai": "completions",
}


def known_api(name: str) -> str:
    if (name := _SYNONYMS.get(name, name)) not in APIS:
        raise ValueError(unknown("api", name, APIS))
    return name


def dialect(api: str, streaming: bool = True) -> Dialect:
    streamed = APIS[known_api(api)]
    return streamed if streaming else streamed.unstreamed(streamed.path.removesuffix("_stream"))


def split_url(url: str) -> tuple[str, str | None]:
    """A server's base URL, and the API if the URL ends in its route."""
    url = url.strip()
    parts = urlsplit(url if "://" in url else f"http://{url}")
    if parts.username or parts.password or parts.query:
        raise ValueError("a URL is stored with the run, so it cannot hold a password or a query string")
    if parts.scheme not in ("http", "https") or not parts.hostname or " " in url or parts.port == 0:
        raise ValueError(f"'{url}' is not an http or https address")
    path, api = parts.path.rstrip("/"), None
    for name, each in APIS.items():
        route = each.path.removesuffix("_stream").format(model="[^/]+")
        if match := re.search(f"{route}(_stream)?$", path):
            path, api = path[: match.start()], name
            break
    return urlunsplit((parts.scheme, parts.netloc, path.removesuffix("/v1"), "", "")), api
