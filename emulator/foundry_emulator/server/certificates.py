"""Makes a private certificate authority, and the files with which clients trust it."""

import os
import ssl
from collections.abc import Sequence
from pathlib import Path

import certifi
import trustme

from ..errors import EmulatorError


class Certificates:
    """The authority is kept in `folder`, so clients go on trusting a server restarted on it."""

    def __init__(self, folder: Path) -> None:
        self.ca_file = folder.absolute() / "ca.pem"
        try:
            self._authority = self._load_or_create(self.ca_file.with_name("ca.key"))
            self.ca_pem = self._authority.cert_pem.bytes()
            # Each variable replaces what a program trusts, so its bundle keeps what was trusted before.
            system = ssl.get_default_verify_paths().cafile
            curl = os.environ.get("CURL_CA_BUNDLE")
            requests = os.environ.get("REQUESTS_CA_BUNDLE") or curl or certifi.where()
            self.variables = {
                "SSL_CERT_FILE": self._bundle("bundle.pem", system),
                "REQUESTS_CA_BUNDLE": self._bundle("requests.pem", requests),
                "CURL_CA_BUNDLE": self._bundle("curl.pem", curl or system),
                "NODE_EXTRA_CA_CERTS": self._bundle("node.pem", os.environ.get("NODE_EXTRA_CA_CERTS")),
            }
        except (OSError, ValueError) as error:
            raise EmulatorError(f"The certificate folder {folder} cannot be used: {error}") from None

    def server_context(self, names: Sequence[str]) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        try:
            self._authority.issue_cert(*names).configure_cert(context)
        except ValueError as error:
            raise EmulatorError(f"No certificate can be made for {', '.join(names)}: {error}") from None
        return context

    def _bundle(self, name: str, trusted_file: str | None) -> str:
        trusted = Path(trusted_file).read_bytes() if trusted_file and Path(trusted_file).is_file() else b""
        bundle = self.ca_file.with_name(name)
        bundle.write_bytes(trusted if self.ca_pem in trusted else trusted + b"\n" + self.ca_pem)
        return str(bundle)

    def _load_or_create(self, key_file: Path) -> trustme.CA:
        if key_file.exists() or self.ca_file.exists():
            return trustme.CA.from_pem(self.ca_file.read_bytes(), key_file.read_bytes())
        authority = trustme.CA(organization_name="foundry-emulator")
        key_file.parent.mkdir(parents=True, exist_ok=True)
        with open(key_file, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.write(authority.private_key_pem.bytes())
        self.ca_file.write_bytes(authority.cert_pem.bytes())
        return authority
