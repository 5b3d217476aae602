"""Lets one scraper reach MongoDB with no login of its own.

The scraper shares this container's network, and the gate listens on their loopback address alone. MongoDB
authenticates connections, not messages, so the gate logs each connection in and then only passes bytes along.
"""

import base64
import hashlib
import hmac
import os
import secrets
import socket
import socketserver
import struct
import threading
from contextlib import suppress
from functools import cache

import bson

HOST, DATABASE, USER, PASSWORD = (os.environ[f"GATE_{name}"] for name in ("HOST", "DATABASE", "USER", "PASSWORD"))
OP_MSG = 2013


def command(server, document):
    body = b"\0" * 5 + bson.encode({**document, "$db": DATABASE})
    server.sendall(struct.pack("<iiii", 16 + len(body), 1, 0, OP_MSG) + body)
    (length,) = struct.unpack("<i", server.recv(4, socket.MSG_WAITALL))
    reply = bson.decode(server.recv(length - 4, socket.MSG_WAITALL)[17:])
    if not reply["ok"]:
        raise PermissionError(reply["errmsg"])
    return reply


@cache
def client_key(salt, rounds):
    salted = hashlib.pbkdf2_hmac("sha256", PASSWORD.encode(), base64.b64decode(salt), rounds)
    return hmac.digest(salted, b"Client Key", "sha256")


def log_in(server):
    """SCRAM-SHA-256 (RFC 5802). No driver will hand over a connection that it has logged in."""
    first = f"n={USER},r={secrets.token_hex(16)}"
    start = {"saslStart": 1, "mechanism": "SCRAM-SHA-256", "options": {"skipEmptyExchange": True}}
    reply = command(server, {**start, "payload": f"n,,{first}".encode()})
    challenge = reply["payload"].decode()
    fields = dict(field.split("=", 1) for field in challenge.split(","))
    last = f"c=biws,r={fields['r']}"
    key = client_key(fields["s"], int(fields["i"]))
    signature = hmac.digest(hashlib.sha256(key).digest(), f"{first},{challenge},{last}".encode(), "sha256")
    proof = base64.b64encode(bytes(a ^ b for a, b in zip(key, signature, strict=True))).decode()
    answer = f"{last},p={proof}".encode()
    command(server, {"saslContinue": 1, "conversationId": reply["conversationId"], "payload": answer})


def pump(source, target):
    target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with suppress(OSError):
        while data := source.recv(1 << 18):
            target.sendall(data)
    with suppress(OSError):
        target.shutdown(socket.SHUT_WR)


def serve(client, *_):
    with socket.create_connection((HOST, 27017)) as server:
        log_in(server)
        threading.Thread(target=pump, args=(client, server), daemon=True).start()
        pump(server, client)


socketserver.ThreadingTCPServer.request_queue_size = 128
with socketserver.ThreadingTCPServer(("127.0.0.1", 27017), serve) as gate:
    print("ready")
    gate.serve_forever()
