"""Requests made from the OpenAPI document, valid and not. FUZZ_EXAMPLES makes the run longer."""

import os
from pathlib import Path

import numpy as np
import pytest
import requests
import schemathesis
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from openapi_spec_validator import validate
from schemathesis.specs.openapi import checks

from app.routes import ROUTERS
from tests.support.api import counting, load, npy, npz, ok, register, url

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", 20))
ROUTES = [route for router in ROUTERS for route in router.routes]
OPERATIONS = [(*r.methods, r.path) for r in ROUTES if r.name != "events"]  # its stream has no end
CHECKS = [
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_headers_conformance,
    checks.response_schema_conformance,
]
IMAGE = counting((1, 4, 5, 6))
NAMES = ["conv1", "plain", "steps", "box", "empty"]
FILES = [npy(IMAGE), npy(IMAGE[0, 0] * np.nan), npy(np.zeros((2, 4), int)), npz(conv1=IMAGE)]


@pytest.fixture(scope="module")
def fuzzed(start_shared_server, tmp_path_factory):
    np.save((source := tmp_path_factory.mktemp("source")) / "a.npy", IMAGE)
    return start_shared_server("--max-tensor-bytes", "1MiB", "--source", source)


@pytest.fixture(scope="module")
def schema(fuzzed):
    return schemathesis.openapi.from_dict(fuzzed.http.get("/openapi.json").json())


def prepare(http):
    load(http, "conv1", IMAGE, layout="NHWC", replace=True)
    load(http, "plain", IMAGE[0, 0] + 1j, replace=True)
    load(http, "empty", IMAGE[:0], layout="NCHW", replace=True)
    steps = {"scale": [0.5], "zero_point": [3], "axis": 0}
    http.put(url("steps"), json={"dtype": "i1", "shape": IMAGE.shape, "quantization": steps})
    load(http, "steps", IMAGE, cast=True, replace=True)
    register(http, "box", parent="steps", origin=[0, 1, 1, 1], shape=[1, 2, 2, 3])


def everything(http):
    tensors = ok(http.get("/v1/tensors")).json()["tensors"]
    return [(each, Path(each["path"]).read_bytes()[: each["size"]]) for each in tensors]


def test_the_document_is_valid_and_names_each_operation(http):
    validate(document := http.get("/openapi.json").json())
    names = [each["operationId"] for path in document["paths"].values() for each in path.values()]
    assert " ".join(sorted(names)) == (
        "at at_many colormaps compare compare_runs delete delete_prefix describe events gather "
        "health image list_tensors load load_archive metrics read read_archive read_buffer ready "
        "reduce register run_stats scatter stats status write_at write_buffer"
    )


@pytest.mark.parametrize(("method", "path"), OPERATIONS)
def test_every_answer_is_documented_and_a_refusal_changes_nothing(fuzzed, schema, method, path):
    operation, modes = schema[path][method], list(schemathesis.GenerationMode)
    has_input = "{name}" in path or path.endswith(
        ("tensors", "load", "stats", "compare", "archive")
    )
    cases = [operation.as_strategy(generation_mode=mode) for mode in modes[: 1 + has_input]]
    prepare(fuzzed.http)

    @settings(max_examples=EXAMPLES, phases=[Phase.generate])
    @given(st.one_of(cases), st.sampled_from([*NAMES, None]), st.sampled_from([*FILES, None]))
    def check(case, name, file):
        # Random names and bytes alone would never get past not_found and bad_file.
        if name and "{name}" in path:
            case.path_parameters = {"name": name}
        if file and case.media_type == "application/octet-stream":
            case.body = file
        if case.query and "after_version" in case.query:
            case.query["wait"] = 0
        if case.query and "ttl" in case.query:  # an expiry would look like a change
            case.query["ttl"] = 3600
        before = everything(fuzzed.http)
        reply = case.call(base_url=fuzzed.url, session=session, timeout=60)
        assert reply.status_code < 500, case.as_curl_command()
        case.validate_response(reply, checks=CHECKS)
        if reply.status_code >= 400 or method == "GET":
            assert everything(fuzzed.http) == before

    with requests.Session() as session:
        session.trust_env = False
        check()
