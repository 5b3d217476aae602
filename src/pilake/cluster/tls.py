"""The master's own certificate authority, and the certificate that its UI, S3 server and gateway present."""

import hashlib
import ipaddress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import cast

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from pilake.private_files import write_private

PEM = serialization.Encoding.PEM
LIFETIME = timedelta(days=820)  # the longest that Apple's systems accept


def fingerprint(certificate: bytes) -> str:
    return hashlib.sha256(certificate).hexdigest()[:32]


def switch_off(data: Path) -> None:
    for name in ("public.crt", "private.key"):  # MinIO speaks TLS if it finds these
        (data / "tls" / name).unlink(missing_ok=True)


def issue(data: Path, address: str) -> None:
    """Make a new certificate for the address. The authority stays, so workers and browsers keep their trust."""
    authority_key = data / "ca.key"  # outside the folder that the containers see
    name = _name("Pilake master authority")
    if not (authority_key.exists() and (data / "tls" / "ca.crt").exists()):
        key = _new_key(authority_key)
        usage = x509.KeyUsage(False, False, False, False, False, True, True, False, False)  # signs certificates
        authority = _start(name, name, key, timedelta(days=20 * 365)).add_extension(usage, True)
        authority = authority.add_extension(x509.BasicConstraints(ca=True, path_length=0), True)
        write_private(data / "tls" / "ca.crt", authority.sign(key, hashes.SHA256()).public_bytes(PEM))
    signer = cast(ec.EllipticCurvePrivateKey, serialization.load_pem_private_key(authority_key.read_bytes(), None))
    try:
        host: x509.GeneralName = x509.IPAddress(ipaddress.ip_address(address))
    except ValueError:
        host = x509.DNSName(address)
    certificate = (
        _start(_name("Pilake master"), name, _new_key(data / "tls" / "private.key"), LIFETIME)
        .add_extension(x509.SubjectAlternativeName([host]), False)
        .add_extension(x509.ExtendedKeyUsage([x509.ExtendedKeyUsageOID.SERVER_AUTH]), False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), False)
    )
    write_private(data / "tls" / "public.crt", certificate.sign(signer, hashes.SHA256()).public_bytes(PEM))


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, text)])


def _new_key(path: Path) -> ec.EllipticCurvePrivateKey:
    key = ec.generate_private_key(ec.SECP256R1())
    write_private(path, key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
    return key


def _start(
    subject: x509.Name, issuer: x509.Name, key: ec.EllipticCurvePrivateKey, lifetime: timedelta
) -> x509.CertificateBuilder:
    start = datetime.now(UTC) - timedelta(days=1)
    builder = x509.CertificateBuilder(
        issuer, subject, key.public_key(), x509.random_serial_number(), start, start + lifetime
    )
    return builder.add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
