"""`explain`, and what a notebook shows."""

import re
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pyopencl.array as cla
import pytest

import ckw_py as ckw
from benchmarks import block_kernels
from ckw_py.kernel import lower
from ckw_py.launching.commands import Lister
from ckw_py.launching.steps import Region
from ckw_py.runtime.commands import Call
from ckw_py.runtime.driver import registers
from ckw_py.runtime.explaining import variants
from ckw_py.static import pictures
from tests.retargeting import as_phone

from . import kernels


def facts(explanation, label):
    return re.findall(rf"^  {label}  +(.*)", str(explanation), re.MULTILINE)


def shapes_in(svg, tag):
    return list(ElementTree.fromstring(svg).find("{*}g").iterfind(f"{{*}}{tag}"))


@pytest.fixture
def launched(monkeypatch):
    """The calls that reach the driver."""
    calls, prepare = [], Call.with_arguments
    monkeypatch.setattr(Call, "with_arguments", lambda call, slots: calls.append(call) or prepare(call, slots))
    return calls


@pytest.mark.parametrize("step", [1, 2])
def test_it_describes_the_launch_that_a_call_makes(shift, launched, step, device):
    a, c = cla.zeros(device.queue, (5, 8 * step), np.float32)[:, ::step], cla.zeros(device.queue, (5, 8), np.float32)
    explanation = shift.explain(a, 1, c=c)
    assert not launched and not c.get().any()
    shift(a, 1, c=c)
    (call,) = launched
    assert facts(explanation, "grid")[0].startswith(f"{call.items[0] // call.group[0]} work-groups of {call.group[0]},")
    assert ("strided a" in facts(explanation, "variant")[0]) == (step == 2)
    built = shift._session._functions._values
    assert [source for (source, *_), function in built.items() if function is call.function] == [explanation.source]
    assert facts(explanation, "tiles") == ["c (5, 8) is stored in 5x2 tiles of (1, 4), with nothing left over"]


def test_it_names_what_stands_in_the_way_of_a_faster_variant(shift, device):
    a = cla.zeros(device.queue, (5, 16), np.float32)
    assert facts(shift.explain(a, 1), "faster variant") == ["none"]
    (reason,) = facts(shift.explain(a[:, ::2], 1), "faster variant")
    assert "'a' is not contiguous" in reason and "(64, 8) bytes" in reason
    assert [x[:26] for x in facts(shift.explain(a[:, :7], 1), "faster variant")] == ["not taken: 'c' has a start"]
    checked = device.compile(kernels.resize(ckw.Edge.UNCHECKED), checked=True).explain(a[0], a[1])
    assert facts(checked, "faster variant") == ["not taken: it is a checked build"]


def test_a_call_with_no_work_or_with_wrong_arguments(shift):
    empty = shift.explain(np.ones((0, 4), np.float32), 1)
    assert empty.source == "" and str(empty).endswith("0 launches")
    with pytest.raises(ckw.ArgumentError, match="needs the argument 'by'"):
        shift.explain(np.ones((2, 4), np.float32))


def test_a_block_kernels_sizes_and_layouts(device, launched):
    w = ckw.BlockWriter("doubled")
    n = w.block_sizes("n")
    x, y = w.input("x", ckw.f32, "N").sampler(n), w.output("y", ckw.f32, "N").sampler(n)
    at = w.grid(y)
    y.store(at, 2 * x.load(at))
    explanation = device.compile(w.finish().with_block_sizes(n=256)).explain(np.ones(1001, np.float32))
    assert facts(explanation, "block sizes") == ["n=256"]
    assert {each.partition(":")[0] for each in facts(explanation, "layout")} == {"load x", "store y"}
    page = explanation._repr_html_()
    assert "<svg" in page and "__kernel" in page and "left over" in page


def test_the_instructions_that_an_argument_rules_out_on_a_gpu(device):
    h100 = ckw.Target.named("h100")
    w = ckw.KernelWriter("staged", h100)
    a = w.input("a", ckw.f32, ("M", "N")).sampler((32, 32))
    c = w.output("c", ckw.f32, ("M", "N")).sampler((32, 32), layout=ckw.Layout.lanes(1, 32))
    origin = w.grid(c)
    c.store(origin, a.stage(origin).load(c.layout))
    run = device.compile(w.finish())

    def reasons(a):
        call = run._call_with({"a": a})
        regions = {name: Region(slot, layout) for slot, (name, layout) in enumerate(call.layouts.items())}
        ((launch,),) = Lister([h100], len(regions)).commands(call.plan(call.launches(h100)), regions)
        return launch.program.paths, list(variants.reasons(SimpleNamespace(target=h100, lower=lower), launch))

    assert reasons(np.ones((64, 64), np.float32)) == ({"tma"}, [])
    paths, (reason,) = reasons(np.ones((64, 65), np.float32)[:, :64])
    assert not paths and re.fullmatch(r"'a' has .* not aligned .*\(260, 4\) bytes\), which rules out tma", reason)


def test_a_gpus_driver_is_asked_about_spills(device):
    (answer,) = facts(
        as_phone(device).compile(kernels.shift()).explain(np.ones((2, 4), "f"), 1), "registers and spills"
    )
    assert re.search(r"\d bytes of (private memory|spill stores)", answer)


def test_an_assemblers_log():
    log = (
        "ptxas info    : Compiling entry function 'matmul' for 'sm_90'\n"
        "    16 bytes stack frame, 1200 bytes spill stores, 28 bytes spill loads\n"
        "ptxas info    : Used 168 registers, used 1 barriers, 4096 bytes smem\n"
    )
    assert registers.from_assembler_log(log) == "168 registers for each work-item; 1,200 bytes of spill stores"
    assert registers.from_assembler_log("\n") is None


def test_a_kernel_shows_its_source():
    for kernel in (kernels.shift(), block_kernels.softmax(ckw.f32)):
        assert f"```c\n{kernel.source}```" in kernel._repr_markdown_()


def test_an_authors_text_stays_text_in_a_notebook(device):
    w = ckw.KernelWriter("<script>")
    y = w.output("<img>&", ckw.f32, "N").sampler(4)
    origin = w.grid(y)
    w.raw("/*\n```\n</pre><script>\n*/")
    y.store(origin, 1)
    kernel = w.finish()
    assert kernel._repr_markdown_() == f"````c\n{kernel.source}````"
    explanation = device.compile(kernel).explain(np.zeros(5, np.float32))
    page = ElementTree.fromstring(f"<div>{explanation._repr_html_()}</div>")
    assert [each.text for each in page.iter("pre")] == [str(explanation), explanation.source]
    assert page.find("{*}svg/{*}text").text.startswith("<img>& (5,)")


def test_a_layouts_picture_agrees_with_its_elements():
    lanes, own = ckw.Layout.lanes, ckw.Layout.registers
    for layout in (own(2, 3), own(2, 1) * lanes(8, 4) * own(1, 2), (lanes(2, 3) * own(3, 2) * lanes(2, 2)).T):
        labels = np.reshape([text.text for text in shapes_in(layout._repr_svg_(), "text")], layout.shape)
        for lane in range(layout.lane_count):
            assert all(labels[at] == f"{lane}:{register}" for register, at in enumerate(layout.elements(lane)))
    assert len(shapes_in((lanes(32, 32) * own(128, 128))._repr_svg_(), "text")) == 64 * 64


def test_a_grids_picture_is_filled_as_far_as_the_tensor_reaches():
    svg = pictures.grid("c", (3, 10, 21), (4, 8))
    boxes = [(float(x.get("width")) * float(x.get("height")), x.get("fill")) for x in shapes_in(svg, "rect")]
    outlines = [area for area, fill in boxes if fill == "none"]
    assert len(outlines) == 9 and sum(area for area, fill in boxes if fill != "none") == outlines[0] * 210 / 32
    assert "3x3x3 tiles of (4, 8), with 2 rows and 5 columns left over" in svg
    assert len(shapes_in(pictures.grid("c", (10**9 + 1,), (4,)), "rect")) == 2 * 11
