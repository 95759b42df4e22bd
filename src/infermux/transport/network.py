"""Certificates and proxies, resolved here so that every transport agrees."""

import ipaddress
import os
import ssl
import urllib.request
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from infermux.errors import ConfigError

_CA_FILE_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")


@dataclass(frozen=True, slots=True)
class Route:
    """How to reach one origin."""

    proxy: str | None = field(repr=False)
    tls: ssl.SSLContext | None


class Network:
    def __init__(self, verify: bool | str | os.PathLike[str] | ssl.SSLContext, proxy: str | bool | None) -> None:
        self._verify = verify
        self._proxy = proxy
        self._tls: ssl.SSLContext | None = None

    def route(self, origin: str) -> Route:
        proxy = _proxy_from_environment(origin) if self._proxy in (None, True) else self._proxy
        proxy = _checked_proxy(proxy) if isinstance(proxy, str) and proxy else None
        if not origin.startswith("https:") and not (proxy or "").startswith("https:"):
            return Route(proxy, None)
        if self._tls is None:
            self._tls = _tls_context(self._verify)
        return Route(proxy, self._tls)


def _tls_context(verify: bool | str | os.PathLike[str] | ssl.SSLContext) -> ssl.SSLContext:
    if isinstance(verify, ssl.SSLContext):
        return verify
    if verify is False:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
        return context
    source, path = "verify", None if verify is True else os.fspath(verify)
    if path is None:
        source, path = next(((name, os.environ[name]) for name in _CA_FILE_VARIABLES if os.getenv(name)), ("", None))
    if path is None:
        import certifi

        # The system's store has a company's own authorities; certifi's serves a Python that has no store.
        context = ssl.create_default_context()
        context.load_verify_locations(certifi.where())
        return context
    try:
        if os.path.isdir(path):
            return ssl.create_default_context(capath=path)
        return ssl.create_default_context(cafile=path, capath=None if verify is not True else os.getenv("SSL_CERT_DIR"))
    except OSError as error:
        raise ConfigError(
            f"cannot load certificates from {path!r} ({error.strerror}). Point {source} at a PEM file or a folder."
        ) from None


def _proxy_from_environment(origin: str) -> str | None:
    parts = urlsplit(origin)
    proxies = urllib.request.getproxies()
    proxy = proxies.get(parts.scheme) or proxies.get("all")
    if not proxy or urllib.request.proxy_bypass(parts.netloc):
        return None
    return None if _in_networks(parts.hostname or "", proxies.get("no", "")) else proxy


def _in_networks(host: str, no_proxy: str) -> bool:
    """Whether NO_PROXY lists a range such as 10.0.0.0/8 that holds the host; the standard library reads only names."""
    for entry in no_proxy.split(","):
        try:
            if ipaddress.ip_address(host) in ipaddress.ip_network(entry.strip(), strict=False):
                return True
        except ValueError:
            continue
    return False


def _checked_proxy(proxy: str) -> str:
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    try:
        parts = urlsplit(proxy)
        usable = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        usable = False
    if not usable:
        raise ConfigError(
            "the proxy must be an http:// or https:// URL. Mend the proxy option or the HTTP_PROXY, HTTPS_PROXY and "
            "ALL_PROXY variables, or pass proxy=False to connect directly."
        )
    return proxy
