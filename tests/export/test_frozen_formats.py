"""Programs that were written against the first release's exports must work with every later one's."""

import json
import re
import struct
import zlib
from pathlib import Path

import pytest

import ckw_py as ckw
from ckw_py import export
from ckw_py.export import manifest

from .harness import export_network
from .kernels import scaled_sum
from .test_c_network import embedding

FIRST_VERSION = Path(__file__).with_name("version_1")
NETWORKS_KEYS = {".name", ".programs.cpu_only", ".programs.private_bytes", ".dims", ".carry", ".targets"}
NETWORKS_KEYS |= {".targets.name", ".targets.plans", ".targets.programs"}


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    folder, target = tmp_path_factory.mktemp("fresh"), ckw.Target.named("portable")
    export.write(scaled_sum(), folder)
    export_network(embedding(target), target, folder, "net")
    return folder


def declarations(header):
    """Those that all exports share, and the export's own. Comments, spacing and the words of messages may change."""
    text = re.sub(r'/\*.*?\*/|"[^"\n]*"', "", header.read_text(), flags=re.DOTALL)
    shared, own = text.split("#ifdef __cplusplus", 1)
    statements = re.findall(r"^(?:typedef|enum|extern const|ckw_status|void) (?:[^;{]|\{[^}]*\})*;", own, re.MULTILINE)
    return shared.split(), {" ".join(each.split()) for each in statements}


def key_paths(value, path=""):
    path = path.replace(".args.args", ".args")  # A formula may be of any depth.
    if isinstance(value, dict):
        return {path}.union(*(key_paths(each, f"{path}.{key}") for key, each in value.items()))
    return {path}.union(*(key_paths(each, path) for each in value)) if isinstance(value, list) else {path}


@pytest.mark.parametrize(("name", "count"), [("scaled_sum", 5), ("net", 8)])
def test_a_header_only_gains_declarations(fresh, name, count):
    (old_shared, old), (new_shared, new) = (declarations(folder / f"{name}.h") for folder in (FIRST_VERSION, fresh))
    assert new_shared == old_shared, "one program may include headers of both releases, and then sees only the first"
    assert len(old) == count and old - new == set()


@pytest.mark.parametrize(
    ("name", "contract", "gained"),
    [
        ("scaled_sum", ["name", "dims", "arguments"], {".variants.cpu_only", ".variants.private_bytes"}),
        ("net", ["inputs", "outputs", "checks"], NETWORKS_KEYS),
    ],
)
def test_a_manifest_only_gains_keys_and_only_with_a_new_version(fresh, name, contract, gained):
    old, new = (manifest.read(folder / f"{name}.json") | {"files": {}} for folder in (FIRST_VERSION, fresh))
    assert (old["version"], new["version"]) == (1, 4)
    assert key_paths(new) == key_paths(old) | gained
    for key in ("format", "kind", "c_name", "target", *contract):
        assert new[key] == old[key]


def test_the_weights_file_is_as_documented(fresh):
    data, record = (fresh / "net.weights").read_bytes(), json.loads((fresh / "net.json").read_text())["weights"]
    crc, size = zlib.crc32(data[24:]), len(data) - 24
    assert data[:24] == b"CKWWGHTS" + struct.pack("<IIQ", 1, crc, size)
    assert record.items() >= {"file": "net.weights", "version": 1, "bytes": size, "crc32": crc}.items()
