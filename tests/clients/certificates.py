"""A certificate authority, and keys for end-to-end encryption."""

from datetime import datetime, timedelta, timezone
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat


def named(common_name):
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, common_name)])


class Authority:
    def __init__(self, folder):
        folder.mkdir(exist_ok=True)
        self.folder, self.name = folder, named(folder.name)
        self.key, self.file = ec.generate_private_key(ec.SECP256R1()), folder / "authority.pem"
        usage = x509.KeyUsage(False, False, False, False, False, True, False, False, False)
        self.file.write_bytes(self.sign(self.name, self.key, x509.BasicConstraints(True, None), usage))

    def sign(self, subject, key, *extensions):
        now, day = datetime.now(timezone.utc), timedelta(days=1)
        builder = x509.CertificateBuilder(
            self.name, subject, key.public_key(), x509.random_serial_number(), now - day, now + day
        )
        builder = builder.add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
        builder = builder.add_extension(
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self.key.public_key()), False
        )
        for extension in extensions:
            builder = builder.add_extension(extension, isinstance(extension, x509.BasicConstraints))
        return builder.sign(self.key, SHA256()).public_bytes(Encoding.PEM)

    def issue(self, common_name):
        """Gives the files of a certificate that suits a client, or a server on loopback, and of its key."""
        key = ec.generate_private_key(ec.SECP256R1())
        names = x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1")), x509.DNSName("localhost")])
        files = {"certificate": self.folder / f"{common_name}.pem", "key": self.folder / f"{common_name}.key"}
        files["certificate"].write_bytes(self.sign(named(common_name), key, names))
        files["key"].write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
        return {name: str(path) for name, path in files.items()}


def write_encryption_keys(folder):
    """In the forms that all three libraries read."""
    key = rsa.generate_private_key(65537, 2048)
    private = key.private_bytes(Encoding.PEM, PrivateFormat.TraditionalOpenSSL, NoEncryption())
    (folder / "private.pem").write_bytes(private)
    (folder / "public.pem").write_bytes(key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo))
