"""Who may use the server."""

import ipaddress
import secrets
import socket
from urllib.parse import urlsplit


def _as_address(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(name)
    except ValueError:
        return None


class Access:
    def __init__(self, host: str, bound_address: str) -> None:
        self.token = secrets.token_hex(24)
        # Other users of this machine can read a browser's command line, so it gets one of its own.
        self.opening_token: str | None = secrets.token_hex(24)
        self.is_local = ipaddress.ip_address(bound_address).is_loopback
        own_names = [] if self.is_local else [socket.gethostname(), socket.getfqdn()]
        self._names = {name.lower() for name in ("localhost", host, *own_names)}

    def knows_host(self, header: str) -> bool:
        """Another site can point its own name at this machine. Any port may be a forwarded one."""
        try:
            name = urlsplit(f"//{header}").hostname or ""
        except ValueError:
            return False
        address = _as_address(name)
        return name in self._names or bool(address and (address.is_loopback or not self.is_local))

    def accepts(self, token: str, *, is_opening: bool) -> bool:
        def matches(secret: str | None) -> bool:
            return secret is not None and secrets.compare_digest(token.encode(), secret.encode())

        if is_opening and matches(self.opening_token):
            self.opening_token = None
            return True
        return matches(self.token)
