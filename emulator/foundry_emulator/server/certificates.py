"""Makes a private certificate authority, and the files with which clients trust it."""

import os
import re
import ssl
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import certifi
import trustme

from ..errors import EmulatorError

_BUNDLE_NAMES = {
    "SSL_CERT_FILE": "bundle.pem",
    "REQUESTS_CA_BUNDLE": "requests.pem",
    "CURL_CA_BUNDLE": "curl.pem",
    "NODE_EXTRA_CA_CERTS": "node.pem",
}
_PEM_BLOCK = re.compile(rb"-----BEGIN [A-Z ]*CERTIFICATE-----[^-]+-----END [A-Z ]*CERTIFICATE-----")


class Certificates:
    """The authority is kept in `folder`, so clients go on trusting a server restarted on it."""

    def __init__(self, folder: Path) -> None:
        self.ca_file = folder.absolute() / "ca.pem"
        try:
            self._authority = self._load_or_create(self.ca_file.with_name("ca.key"))
            self.ca_pem = self._authority.cert_pem.bytes()
            self.variables = {name: self._bundle(name, trusted) for name, trusted in _trusted().items()}
        except (OSError, ValueError) as error:
            raise EmulatorError(f"The certificate folder {folder} cannot be used: {error}") from None

    def server_context(self, names: Sequence[str]) -> ssl.SSLContext:
        """Return a TLS context with a new certificate for these host names."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        try:
            self._authority.issue_cert(*names).configure_cert(context)
        except ValueError as error:
            raise EmulatorError(f"No certificate can be made for {', '.join(names)}: {error}") from None
        return context

    def _bundle(self, variable: str, trusted: list[str]) -> str:
        """Write the file for a variable. It replaces what a program trusted, so it must hold all that too."""
        certificates = [*_certificates_in(trusted), self.ca_pem.strip()]
        bundle = self.ca_file.with_name(_BUNDLE_NAMES[variable])
        bundle.write_bytes(b"\n".join(dict.fromkeys(certificates)) + b"\n")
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


def _trusted() -> dict[str, list[str]]:
    """Return, for each variable, the files and folders that its readers trust before we set it."""
    defaults = ssl.get_default_verify_paths()
    if _paths_in("SSL_CERT_FILE"):
        openssl = _paths_in("SSL_CERT_FILE") + _paths_in("SSL_CERT_DIR")
    elif _paths_in("SSL_CERT_DIR"):
        openssl = [defaults.openssl_cafile, *_paths_in("SSL_CERT_DIR")]
    else:
        # httpx uses certifi's bundle, and the `openai` client the system's, which may be only a folder.
        openssl = [defaults.openssl_cafile, defaults.openssl_capath, certifi.where()]
    curl = _paths_in("CURL_CA_BUNDLE")
    return {
        "SSL_CERT_FILE": openssl,
        "REQUESTS_CA_BUNDLE": _paths_in("REQUESTS_CA_BUNDLE") or curl or [certifi.where()],
        "CURL_CA_BUNDLE": curl or openssl,
        "NODE_EXTRA_CA_CERTS": _paths_in("NODE_EXTRA_CA_CERTS"),
    }


def _paths_in(variable: str) -> list[str]:
    return [path for path in os.environ.get(variable, "").split(os.pathsep) if path]


def _certificates_in(paths: list[str]) -> Iterator[bytes]:
    for path in map(Path, paths):
        # In a folder, OpenSSL trusts only the files that are named by a hash, such as 5ed36f99.0.
        files = sorted(path.glob("????????.[0-9]*")) if path.is_dir() else [path]
        for file in files:
            with suppress(OSError):  # What cannot be read was not trusted either.
                yield from _PEM_BLOCK.findall(file.read_bytes())
