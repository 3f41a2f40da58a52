"""Random numbers, against Random123's known answers and against Philox in NumPy."""

import numpy as np

import ckw_py as ckw
from tests.properties.model import normal, philox, uniform

# Counter, key and result, from Random123's kat_vectors.
KNOWN_ANSWERS = [
    ([0] * 4, [0] * 2, [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]),
    ([0xFFFFFFFF] * 4, [0xFFFFFFFF] * 2, [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]),
    (
        [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344],
        [0xA4093822, 0x299F31D0],
        [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1],
    ),
]


def test_the_model_gives_the_known_answers():
    for counter, key, result in KNOWN_ANSWERS:
        assert philox(counter, key) == result


def test_draws_match_the_model(probe):
    seeds, counters = np.uint64([[0], [2**64 - 3]]), np.int64([0, 1, -1, 2**40 + 5])
    probe.expect(ckw.random.uniform(probe.tile(seeds), probe.tile(counters)), uniform(seeds, counters))
    probe.expect(ckw.random.uniform(-3, probe.tile(np.int8([-1, 7]))), uniform(seeds[1], np.int64([-1, 7])))
    probe.expect(ckw.random.uniform(probe.w.constant(0), 0), np.float32((0x6627E8D5 >> 8) / 2**24))
    probe.expect(ckw.random.normal(5, probe.tile(counters)), normal(5, counters), rtol=1e-4)
    probe.check()


def test_the_model_has_the_right_moments():
    flat, bell = uniform(1, np.arange(10**5)), normal(1, np.arange(10**5))
    found = flat.mean(), 12 * flat.var(), bell.mean(), bell.var(), np.mean(bell**4) / 3, np.corrcoef(flat, bell)[0, 1]
    np.testing.assert_allclose(found, [0.5, 1, 0, 1, 1, 0], atol=0.02)
