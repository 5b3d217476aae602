"""A MySQL connection's options as PyMySQL takes them. An address gives only text, in which `false` would be true."""

import json
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from pilake.connections import Connection
from pilake.errors import ConfigError

# Airflow's hook reads these. Pilake chooses its own driver, cursor and character set, and sends no file.
_IGNORED = {"client", "cursor", "charset", "use_unicode", "local_infile", "autocommit"}
_NUMBERS = {"connect_timeout", "read_timeout", "write_timeout", "client_flag", "max_allowed_packet"}
_FLAGS = {"ssl_disabled", "ssl_verify_cert", "ssl_verify_identity", "ssl_check_hostname", "binary_prefix", "compress"}
_TLS_FILES = {f"ssl_{name}": name for name in ("ca", "capath", "cert", "key", "cipher")} | {
    "ssl_key_password": "password"
}
_MODES = ("disabled", "preferred", "required", "verify_ca", "verify_identity")


def driver_options(connection: Connection) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for given, value in connection.extra.items():
        name = given.lower().replace("-", "_").replace("sslmode", "ssl_mode")
        try:
            options[name] = _parsed(name, value)
        except ValueError:
            allowed = f"one of {', '.join(_MODES)}" if name == "ssl_mode" else "true or false"
            raise ConfigError(
                f"The option `{given}` of connection '{connection.id}' has a value that MySQL does not take.",
                f"Write {'a whole number' if name in _NUMBERS else allowed}.",
            ) from None
    tls = _tls(options, connection)
    return {name: value for name, value in options.items() if name not in _IGNORED} | tls


def _parsed(name: str, value: Any) -> Any:
    if name == "ssl" and isinstance(value, str) and value.startswith("{"):
        return json.loads(value)
    if name in _FLAGS or (name == "ssl" and not isinstance(value, dict)):
        return TypeAdapter(bool).validate_python(value)
    if name == "ssl_mode":
        return _MODES[_MODES.index(str(value).lower().replace("-", "_"))]
    return int(value) if name in _NUMBERS else value


def _tls(options: dict[str, Any], connection: Connection) -> dict[str, Any]:
    """Takes the many spellings of TLS out of `options`, and gives the driver's one."""
    ssl, mode = options.pop("ssl", None), options.pop("ssl_mode", None)
    tls = dict(ssl) if isinstance(ssl, dict) else {}
    tls |= {key: options.pop(name) for name, key in _TLS_FILES.items() if name in options}
    for name in tls.keys() & {"ca", "capath", "cert", "key"}:
        if tls[name] and not Path(tls[name]).exists():
            raise ConfigError(f"Connection '{connection.id}' names {tls[name]}, which is not there.", "Correct it.")
    verify = options.pop("ssl_verify_cert", None)
    identity = options.pop("ssl_verify_identity", options.pop("ssl_check_hostname", None))
    demanded = ssl is True or verify or identity or mode in _MODES[2:]
    if options.pop("ssl_disabled", False) or ssl is False or mode == "disabled":
        if demanded:
            raise ConfigError(f"Connection '{connection.id}' turns TLS both on and off.", "Remove one of the options.")
        return {"ssl_disabled": True}
    if not (tls or demanded):
        return {}  # The driver then uses TLS if the server offers it.
    if mode in _MODES[3:]:
        verify, identity = True, mode == "verify_identity"
    if verify is not None or identity:
        tls["verify_mode"] = bool(verify or identity)
    if identity is not None or verify is not None or mode:
        tls["check_hostname"] = bool(identity)
    if identity and not (tls.get("ca") or tls.get("capath")):
        raise ConfigError(  # The driver checks the host's name only against a named authority.
            f"Connection '{connection.id}' asks for the server's identity to be checked, and names no authority.",
            "Add ssl_ca, such as /etc/ssl/certs/ca-certificates.crt.",
        )
    return {"ssl": tls or {"check_hostname": False}}
