"""The promise of reversible conversion, for one schema and values of it."""

import json

from jsonschema import Draft202012Validator

from support.provider_rules import broken_rules

PROVIDERS = ("openai", "anthropic", "gemini", "llamacpp")


def forms(schema):
    """Each provider's strict and loose form, all within the provider's rules."""
    found = []
    for provider in PROVIDERS:
        for strict in (True, False):
            wire = schema.for_provider(provider, strict=strict)
            assert broken_rules(provider, wire.schema, wire.strict) == [], (provider, wire)
            if strict or wire.schema != schema.to_json_schema():
                found.append(wire)
    return found


def assert_round_trip(wires, value):
    for wire in wires:
        sent = json.loads(json.dumps(wire.encode(value)))
        assert Draft202012Validator(wire.schema).is_valid(sent), (value, sent, wire)
        # As text, because in Python 1 == 1.0 == True.
        assert json.dumps(wire.decode(sent), sort_keys=True) == json.dumps(value, sort_keys=True), (
            sent,
            wire,
        )
