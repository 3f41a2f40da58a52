"""How hard the property tests try.

By default they are quick, and the same on every run. CKW_PROPERTIES=N asks for at least N random programs, and for
every vector width in the table of operations; CKW_PROPERTIES=N:SEED draws other programs. The programs come in
shards with seeds of their own, which pytest-xdist spreads over processes:

    CKW_PROPERTIES=2000 python -m pytest -n 16 tests/properties/test_programs.py
"""

import os

_count, _, _seed = os.environ.get("CKW_PROPERTIES", "").partition(":")
IS_LONG = bool(_count)
PROGRAMS = int(_count or 240)
SEED = int(_seed or 0)
