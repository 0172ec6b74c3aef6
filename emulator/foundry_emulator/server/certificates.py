"""A private certificate authority, and the files with which clients trust it."""

import os
import ssl
from collections.abc import Sequence
from pathlib import Path

import trustme

from ..errors import EmulatorError


class Certificates:
    """The authority is kept in `folder`, so clients go on trusting a server restarted on it."""

    def __init__(self, folder: Path) -> None:
        self.ca_file = folder.absolute() / "ca.pem"
        self.bundle_file = self.ca_file.with_name("bundle.pem")
        try:
            self._authority = self._load_or_create(self.ca_file.with_name("ca.key"))
            # SSL_CERT_FILE replaces a program's trust, so the bundle keeps what it trusted before.
            usual = ssl.get_default_verify_paths().cafile
            trusted = Path(usual).read_bytes() if usual else b""
            ours = self.ca_file.read_bytes()
            self.bundle_file.write_bytes(trusted if ours in trusted else trusted + b"\n" + ours)
        except (OSError, ValueError) as error:
            raise EmulatorError(f"The certificate folder {folder} cannot be used: {error}") from None

    def server_context(self, names: Sequence[str]) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        try:
            self._authority.issue_cert(*names).configure_cert(context)
        except ValueError as error:
            raise EmulatorError(f"No certificate can be made for {', '.join(names)}: {error}") from None
        return context

    def _load_or_create(self, key_file: Path) -> trustme.CA:
        if key_file.exists() or self.ca_file.exists():
            return trustme.CA.from_pem(self.ca_file.read_bytes(), key_file.read_bytes())
        authority = trustme.CA(organization_name="foundry-emulator")
        key_file.parent.mkdir(parents=True, exist_ok=True)
        with open(key_file, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.write(authority.private_key_pem.bytes())
        self.ca_file.write_bytes(authority.cert_pem.bytes())
        return authority
