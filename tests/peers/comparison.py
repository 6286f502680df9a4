"""Compares a request of ours with an SDK's. Each difference that is allowed is named here."""

import base64
import json
import re
from collections.abc import Iterator
from urllib.parse import parse_qsl

from script import Received

CREDENTIALS = ["api-key", "authorization", "x-amz-security-token", "x-api-key", "x-goog-api-key", "x-goog-user-project"]
HEADERS = [*CREDENTIALS, "anthropic-beta", "anthropic-version"]


def differences(ours: Received, sdks: Received) -> dict[str, tuple[object, object]]:
    left, right = dict(leaves("", essence(ours))), dict(leaves("", essence(sdks)))
    pairs = {place: (left.get(place, ...), right.get(place, ...)) for place in left | right}
    return {place: pair for place, pair in pairs.items() if pair[0] != pair[1] and not is_allowed(place, *pair)}


def is_allowed(place: str, ours: object, sdks: object) -> bool:
    """`...` stands for a field that is absent."""
    match place.rpartition("/")[2]:
        case "anthropic-version" | "anthropic_version":
            # We keep to the versions that Go Nexus sent.
            return ours in ["2023-06-01", "bedrock-2023-05-31", "vertex-2023-10-16"]
        case "client_info":
            # With this, Azure's SDK asks for the ids that its cache of tokens is keyed by.
            return ours is ...
        case "prompt_cache_key":
            # The SDK's loop sends one too, so only the value may differ.
            return isinstance(ours, str) and isinstance(sdks, str)
        case "type" if "/functionDeclarations/" in place:
            # Google's SDK puts a schema's types in capitals. We send JSON Schema's own, as Go Nexus did.
            return str(ours).upper() == sdks
    return False


def essence(request: Received) -> object:
    headers = {name: request.headers[name] for name in HEADERS if name in request.headers}
    if key := headers.pop("x-api-key", None):
        # Anthropic's SDK now sends a key as a bearer token. We keep to the header that Go Nexus used.
        headers["authorization"] = f"Bearer {key}"
    if "x-amz-date" in request.headers:
        # Each client signs its own bytes and headers, at its own time.
        headers["authorization"] = re.sub(r"/\d{8}/|, .*", " ", headers["authorization"])
    body = token_form(request) if request.asks_for_token else model_body(request)
    return {"path": request.path, "headers": headers, "body": body}


def model_body(request: Received) -> object:
    # Protobuf's JSON has two spellings for a field, and for this one Google's SDK uses the other.
    return json.loads(request.body.replace(b'"thinking_level"', b'"thinkingLevel"'))


def token_form(request: Received) -> object:
    form: dict[str, object] = dict(parse_qsl(request.body.decode()))
    if assertion := form.get("assertion"):
        header, claims = (json.loads(base64.urlsafe_b64decode(it + "==")) for it in str(assertion).split(".")[:2])
        claims["lifetime"] = claims.pop("exp") - claims.pop("iat")
        form["assertion"] = {"header": header, "claims": claims}
    return form


def leaves(place: str, value: object) -> Iterator[tuple[str, object]]:
    if value and isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(f"{place}/{key}", inner)
    else:
        yield place, value
