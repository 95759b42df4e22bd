"""Checks against the providers' own OpenAPI specifications. They are not in the project; without them a test skips."""

import functools
import json
from pathlib import Path

import pytest

_FOLDER = Path(__file__).resolve().parents[3] / "shared" / "specs"
_FILES = {"openai": "openai.openapi.json", "together": "together.openapi.yaml", "ollama": "ollama.openapi.yaml"}


def assert_valid(provider, schema_name, document):
    """The document fits the schema, and has no top-level key that the schema does not name."""
    path = _FOLDER / _FILES[provider]
    if not path.is_file():
        pytest.skip(f"{path.name} is not here")
    import jsonschema

    schemas = _schemas(path)
    root = {"$ref": f"#/components/schemas/{schema_name}", "components": {"schemas": schemas}}
    jsonschema.Draft202012Validator(root).validate(document)
    # The schemas let any other key pass.
    strays = document.keys() - _property_names(schemas[schema_name], schemas)
    assert not strays, f"{schema_name} has no {sorted(strays)}"


@functools.cache
def _schemas(path):
    if path.suffix == ".json":
        spec = json.loads(path.read_bytes())
    else:
        import yaml

        spec = yaml.load(path.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    return _as_json_schema(spec["components"]["schemas"])


def _as_json_schema(node):
    """`nullable` is OpenAPI's own, and the alternatives of these specifications' `oneOf` overlap."""
    if isinstance(node, list):
        return [_as_json_schema(item) for item in node]
    if not isinstance(node, dict):
        return node
    schema = {"anyOf" if key == "oneOf" else key: _as_json_schema(value) for key, value in node.items()}
    return {"anyOf": [schema, {"type": "null"}]} if schema.get("nullable") is True else schema


def _property_names(schema, schemas):
    if "$ref" in schema:
        return _property_names(schemas[schema["$ref"].rpartition("/")[2]], schemas)
    parts = [*schema.get("allOf", ()), *schema.get("anyOf", ())]
    return set(schema.get("properties", ())).union(*(_property_names(part, schemas) for part in parts))
