"""Addresses: a connection's own, their parameters, and what of them may be shown."""

import re
from typing import Any
from urllib.parse import quote, unquote_plus, urlencode, urlsplit

import urllib3

from pilake.connections import Connection


def shown(url: str) -> str:
    """An address without the parts that may hold a secret."""
    return re.sub(r"(?<=//)[^/]*@", "", re.split(r"[?#]", url)[0])


def without_params(url: str, names: set[str]) -> str:
    address, _, query = url.partition("#")[0].partition("?")
    kept = "&".join(pair for pair in query.split("&") if pair and unquote_plus(pair.partition("=")[0]) not in names)
    return f"{address}?{kept}" if kept else address


def with_params(url: str, params: dict[str, Any]) -> str:
    """The other parameters stay byte for byte, since a signed address depends on them."""
    if not params:
        return url
    url = without_params(url, set(params))
    return f"{url}{'&' if '?' in url else '?'}{urlencode(params, doseq=True, quote_via=quote)}"


def base_of(connection: Connection) -> str:
    """Airflow keeps the scheme in the host or in `schema`. In a URI, `schema` is the path."""
    if not connection.host:
        return ""
    named = connection.schema if connection.schema in ("http", "https") else ""
    scheme = named or ("https" if connection.type == "https" else "http")
    host = urlsplit(connection.host if "://" in connection.host else f"{scheme}://{connection.host}")
    port = f":{connection.port}" if connection.port and not re.search(r":\d+$", host.netloc) else ""
    return f"{host.scheme}://{host.netloc}{port}{host.path.rstrip('/')}/{'' if named else connection.schema}"


def same_host(home: str, url: str) -> bool:
    """Scheme, host and port are equal, or differ only by a move up to HTTPS."""

    def origin(address: str) -> tuple[str, str, int]:
        parts = urllib3.util.parse_url(address)  # the parser that decides where the request goes
        scheme = (parts.scheme or "").lower()
        return scheme, (parts.host or "").lower(), parts.port or (443 if scheme == "https" else 80)

    try:
        (scheme, host, port), other = origin(home), origin(url)
    except ValueError:
        return False
    return other == (scheme, host, port) or (scheme == "http" and other == ("https", host, 443 if port == 80 else port))
