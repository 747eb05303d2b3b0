"""The JSON Schema keeps up with the declared settings."""

import json
from pathlib import Path

import jsonschema
import pytest
import yaml

from tests.support.layouts import stored_fields
from vmplace.formats.stored import PLAN
from vmplace.model.request import VmRequest
from vmplace.spec import settings

ROOT = Path(__file__).parents[2]
SCHEMA = ROOT / "docs/spec.schema.json"
SPECS = [
    *ROOT.glob("profiles/*.yaml"),
    *(path for path in ROOT.glob("examples/**/*.yaml") if "\nvms:" in path.read_text()),
    ROOT / "tests/formats/spec-v1.yaml",
]


@pytest.mark.parametrize("path", SPECS, ids=lambda path: path.name)
def test_the_schema_accepts_our_specs(path):
    jsonschema.Draft7Validator(settings.json_schema()).validate(yaml.safe_load(path.read_text()))


@pytest.mark.parametrize("keys", [{"vcpu": 4}, {"memory": 4096}, {"cpus": 4}, {"count": 0}])
def test_the_schema_refuses_mistakes(keys):
    schema = json.loads(SCHEMA.read_text())
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"vms": [{"name": "a", **keys}]}, schema)


REQUEST = PLAN.inner["vms"].inner["request"]


def test_every_field_of_a_request_has_a_key():
    declared = {s.field or s.key for s in settings._IDENTITY + settings._SHAPE}
    from_the_domain = {"current", "fixed_cells", "fixed_topology", "fingerprint", "preallocated"}
    from_the_domain |= {"disk_options", "network_options", "memberships", "per_l3"}
    declared |= {"dedicated_iothreads", "iothread_near", "disk_controllers"}  # from iothreads
    declared |= {"queries", "chosen"}  # from hostdev
    from_the_domain |= {"bare_first", "file", "far_demands", "core_pins", "switched"}
    declared |= {"max_sizes"}  # from vcpus and memory
    declared |= {"keep_topology"}  # from --keep-topology
    declared = declared - {"placement"} | {"stated", "current_memory_kib"}
    fields = {field.name for _, field in stored_fields(VmRequest, REQUEST).values()}
    assert declared == fields - from_the_domain
