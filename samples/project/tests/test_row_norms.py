import numpy as np
from row_norms import row_norms

import ckw_py as ckw
from ckw_py.testing import check


def test_row_norms(device):
    check(row_norms(), lambda x: np.linalg.norm(x, axis=1), device=device, fits=ckw.Target.named("mali-g52"))
