"""Mutual TLS, which is the only authentication that a dask cluster has.

A folder of certificates holds ``ca.pem``, and ``<role>.pem`` with ``<role>.key`` for each role.
"""

import os
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING

from distkernels.errors import InputError
from distkernels.locations import Location, PathLike

if TYPE_CHECKING:
    import distributed

VARIABLE = "DISTKERNELS_TLS"
ROLES = ("scheduler", "worker", "client")


def client_security(address: str, tls: "PathLike | distributed.Security | None") -> "distributed.Security":
    """The certificates in `tls`, or in the folder that `VARIABLE` names, or those of dask's configuration."""
    import distributed

    if isinstance(tls, distributed.Security):
        return tls
    if tls is None and not address.startswith("tcp://"):
        tls = os.environ.get(VARIABLE) or None
    if tls is None:
        security = distributed.Security()
        if address.startswith("tls://") and not has_certificate(security):
            raise InputError(
                f"The scheduler {address} asks for a certificate; give the folder of yours with --tls or {VARIABLE}."
            )
        return security
    folder = Path(Location.of(tls).url)
    ca, cert, key = files = [folder / name for name in ("ca.pem", "client.pem", "client.key")]
    for file in files:
        if not os.access(file, os.R_OK):
            raise InputError(f"Cannot read {file}; give a folder that `distkernels certificates` has made.")
    return distributed.Security(
        require_encryption=True, tls_ca_file=str(ca), tls_client_cert=str(cert), tls_client_key=str(key)
    )


def has_certificate(security: "distributed.Security") -> bool:
    files = security.get_tls_config_for_role("client")
    return bool(files["ca_file"] and files["cert"])


def make_certificates(folder: PathLike, days: int) -> list[str]:
    """Write a new authority and a certificate for each role, and return the files."""
    location = Location.of(folder)
    if not location.is_local or location.names() or os.path.isfile(location.url):
        raise InputError(
            f"Certificates go into a new or empty folder on this machine, which {location} is not."
        )
    files = _issue(days)
    for name, data in files.items():
        (location / name).write(data, private=True)
    return [(location / name).url for name in files]


def temporary_credentials() -> dict[str, str]:
    """New certificates and keys for one cluster, in memory, by the keywords of `distributed.Security`."""
    files = _issue(days=3650)  # they must outlast any process that holds them
    credentials = {"tls_ca_file": files["ca.pem"]}
    for role in ROLES:
        credentials |= {f"tls_{role}_cert": files[f"{role}.pem"], f"tls_{role}_key": files[f"{role}.key"]}
    return {keyword: text.decode() for keyword, text in credentials.items()}


def _issue(days: int) -> dict[str, bytes]:
    """The files of a folder of certificates. The authority's key is not kept, so nobody can sign another."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    now, pem = datetime.now(UTC), serialization.Encoding.PEM
    keys = {name: ec.generate_private_key(ec.SECP256R1()) for name in ("ca", *ROLES)}

    def subject(name: str) -> x509.Name:
        return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, f"distkernels {name}")])

    files = {}
    for name, key in keys.items():
        certificate = x509.CertificateBuilder(
            issuer_name=subject("ca"),
            subject_name=subject(name),
            public_key=key.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=now - timedelta(hours=1),  # clocks differ
            not_valid_after=now + timedelta(days=days),
        ).add_extension(x509.BasicConstraints(ca=name == "ca", path_length=None), critical=True)
        files[f"{name}.pem"] = certificate.sign(keys["ca"], hashes.SHA256()).public_bytes(pem)
        if name in ROLES:
            files[f"{name}.key"] = key.private_bytes(
                pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
            )
    return files
