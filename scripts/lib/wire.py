"""The pieces of Kafka's protocol for requests that no client library sends."""

import struct


def string(text: str | None) -> bytes:
    if text is None:
        return struct.pack(">h", -1)
    encoded = text.encode()
    return struct.pack(">h", len(encoded)) + encoded


def head(api_key: int, version: int, body_bytes: int, client_id: str | None = None) -> bytes:
    """What comes before a request's body."""
    header = struct.pack(">hhi", api_key, version, 0) + string(client_id)
    return struct.pack(">i", len(header) + body_bytes) + header


def frame(api_key: int, version: int, body: bytes, client_id: str | None = None) -> bytes:
    return head(api_key, version, len(body), client_id) + body
