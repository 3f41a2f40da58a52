"""What an exported model's `create` does: it picks a target, takes weights from memory, and keeps binaries."""

from ctypes import c_uint32, c_uint64

import numpy as np
import pyopencl as cl
import pytest

import ckw_py as ckw
from ckw_py.export.networks import write_network
from tests.models.building import Graph, assert_agree, reference

from .harness import Refusal, plans_of
from .spy import Spied
from .test_platforms import GPU, HOPPER, PORTABLE, network_of, telltale

pytestmark = pytest.mark.c_tools
GRAPH = Graph()
MODEL = GRAPH.model(GRAPH.Mul(GRAPH.input(GRAPH.normal(3, 8)), GRAPH.normal(8)))


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    result = Spied(ckw.onnx.export(MODEL, tmp_path_factory.mktemp("creating")))
    yield result
    result.release()


def sources_built(library, device, **options):
    """By a `create` whose network then has to give the right result."""
    before = library.count("sources")
    library.create_with(device, **options)
    assert_agree(library.run_network(device, GRAPH.inputs), reference(MODEL, GRAPH.inputs))
    return library.count("sources") - before


def test_with_no_target_named_each_kind_of_device_gets_its_own(device, library):
    cpu, nvidia = {"TYPE": c_uint64(cl.device_type.CPU)}, GPU | HOPPER | {"platform": "NVIDIA CUDA"}
    (entry,) = {each["entry"] for each in library.record["programs"]}
    for target, pose in {
        "cpu-avx512": cpu | {"NATIVE_VECTOR_WIDTH_FLOAT": c_uint32(16), "platform": "other"},
        "cpu": cpu | {"NATIVE_VECTOR_WIDTH_FLOAT": c_uint32(4), "platform": "other"},
        "portable": GPU | {"platform": "other"},
        "a100": nvidia | {"COMPUTE_CAPABILITY_MAJOR_NV": c_uint32(8)},
        "h100": nvidia,
    }.items():
        # Code for another device need not build here, so an empty kernel stands in for it.
        with library.posing(source=f"__kernel void {entry}() {{}}", **pose), library.idling():
            assert library.create_with(device).target == target


def test_a_target_may_be_named_at_create(device, library):
    sources_built(library, device, target="portable")
    assert library.target == "portable"
    with pytest.raises(Refusal, match="BAD_ARGUMENT: this export has no target 'dg2'"):
        library.create_with(device, target="dg2")


def test_a_target_that_the_driver_is_too_old_for_gives_way_to_the_next(device, tmp_path):
    without_tma = ckw.Target(name="plain", tma=False)
    plans = [plans_of(network_of(telltale()), target) for target in (PORTABLE, without_tma)]
    library = Spied(write_network(plans, tmp_path, "net"))
    for version, target, written in (("560.28", "portable", 1), ("559.99", "plain", 2)):
        with library.posing(platform="NVIDIA CUDA", DRIVER_VERSION=version, **HOPPER):
            library.create_with(device)
        assert (library.target, library.run_network(device, {})[0].tolist()) == (target, [written] * 4)
    library.release()


def test_weights_may_come_from_memory(device, library):
    assert sources_built(library, device, weights=library.weights.read_bytes()) == 1


def test_binaries_are_kept_and_a_bad_one_is_built_again(device, library, tmp_path):
    options = {"cache_folder": tmp_path / "new"}
    assert [sources_built(library, device, **options) for _ in range(2)] == [1, 0]
    (entry,) = (tmp_path / "new").iterdir()
    good = entry.read_bytes()
    other_source = good.replace(b"__kernel", b"__kernal", 1)
    for bad in (b"", good[:-1], good[:-9] + bytes([good[-9] ^ 1]) + good[-8:], other_source):
        entry.write_bytes(bad)
        assert [sources_built(library, device, **options) for _ in range(2)] == [1, 0]
    assert list((tmp_path / "new").iterdir()) == [entry]
    with library.posing(DRIVER_VERSION=device.queue.device.driver_version + ".1"):
        assert sources_built(library, device, **options) == 1


def test_a_cache_folder_that_cannot_be_written_only_costs_time(device, library, tmp_path):
    (tmp_path / "file").write_text("mine")
    for folder in (tmp_path / "file", tmp_path / "no" / "parent", ""):
        assert sources_built(library, device, cache_folder=folder) == 1
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("file", "mine")]


@pytest.mark.slow
def test_the_devices_own_plans_run_from_source_and_from_binaries(device, tmp_path):
    """On NVIDIA's GPUs these use tensor cores, and on Hopper the second build."""
    g = Graph()
    matrix = g.normal(256, 512).astype(np.float16)
    model = g.model(g.MatMul(g.input(np.float16(0), "x", ["rows", 256]), matrix), element=10)
    library, arch = (
        Spied(ckw.onnx.export(model, tmp_path, dims={"rows": [1, *range(65, 513)]})),
        device.target.cuda_arch,
    )
    for is_cached in (False, True):
        before = library.count("sources")
        library.create_with(device, cache_folder=tmp_path / "binaries")
        assert (library.count("sources") == before) == is_cached
        assert (library.target in ("h100", "a100")) == (arch >= 80)
        for rows in (1, 65, 301, 512):
            x = g.normal(rows, 256).astype(np.float16)
            (y,) = library.run_network(device, {"x": x}, [rows])
            np.testing.assert_allclose(y, x.astype(np.float32) @ matrix.astype(np.float32), rtol=2e-3, atol=2e-3)
    library.release()
