"""The APIs by the names that studies use, and the URLs that people type for them."""

from urllib.parse import urlsplit, urlunsplit

from enginelab.text import unknown
from enginelab.wire import ollama, openai
from enginelab.wire.dialect import Dialect

APIS: dict[str, Dialect] = {"completions": openai.COMPLETIONS, "chat": openai.CHAT, "ollama": ollama.GENERATE}


def known_api(name: str) -> str:
    if name not in APIS:
        raise ValueError(unknown("api", name, APIS))
    return name


def split_url(url: str) -> tuple[str, str | None]:
    """A server's base URL, and the API if the URL ends in its route."""
    url = url.strip()
    parts = urlsplit(url if "://" in url else f"http://{url}")
    if parts.username or parts.password or parts.query:
        raise ValueError("a URL is stored with the run, so it cannot hold a password or a query string")
    if parts.scheme not in ("http", "https") or not parts.hostname or " " in url or parts.port == 0:
        raise ValueError(f"'{url}' is not an http or https address")
    path = parts.path.rstrip("/")
    api = next((name for name, dialect in APIS.items() if path.endswith(dialect.path)), None)
    path = path.removesuffix(APIS[api].path if api else "/v1")
    return urlunsplit((parts.scheme, parts.netloc, path, "", "")), api
