import numpy as np
import pytest

import ckw_py as ckw
from tests.export.harness import Library, Tensor, download, tensor, upload
from tests.retargeting import as_phone

from .building import Graph, assert_agree, reference


def layers(rows):
    """The second product's right factor is no weight, so its image is filled in each run."""
    g = Graph()
    hidden = g.MatMul(g.input(g.normal(6, 7), dims=(rows, 7)), g.normal(7, 5))
    return g, g.model(g.MatMul(hidden, g.input(g.normal(5, 3))))


def test_a_models_weights_become_an_image_once_for_all_sizes(oclgrind):
    g, model = layers("rows")
    prepared = ckw.onnx.prepare(model, as_phone(oclgrind))
    for rows in (6, 5, 70):
        inputs = g.inputs | {"x0": g.normal(rows, 7)}
        assert_agree(prepared.run(inputs), reference(model, inputs))
    networks = [each for _, each in prepared._networks.values()]
    assert len(networks) > 1
    for network in networks:
        assert [step.kernel.name for step in network._plan.steps] == ["matmul", "pack_weights", "matmul"]
        (image,) = network.held
        assert image is networks[0].held[0] and (image.width, image.height) == (2, 8)


@pytest.mark.c_tools
def test_an_exported_model_carries_its_images(device, tmp_path):
    g, model = layers(6)
    manifest = ckw.onnx.export(model, tmp_path, target=as_phone(device).target)
    assert manifest.with_suffix(".c").read_text().count("{CKW_IMAGE,") == 2
    library = Library(manifest).create(device, manifest.with_suffix(".weights"))
    inputs, y = [upload(device, x) for x in g.inputs.values()], upload(device, np.zeros((6, 3), np.float32))
    library.enqueue((Tensor * 2)(*map(tensor, inputs)), tensor(y))
    library.call("finish", library.handle)
    assert_agree([download(device, y).reshape(6, 3)], reference(model, g.inputs))
    library.release()
