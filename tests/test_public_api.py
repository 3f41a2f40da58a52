"""What is public keeps working, unless the changelog explains the break. public_api.txt is the record of it."""

import pytest
import surface

RECORDING = "run `./dev python tests/surface.py`"


def test_nothing_public_is_removed_or_changed():
    assert surface.broken(surface.recorded(), surface.lines()) == [], "users' programs may need these: put them back"


def test_everything_public_is_recorded():
    added = sorted(set(surface.lines()) - set(surface.recorded()))
    assert added == [], f"make these private, or list them in surface.INTERNAL; or, to keep them for good, {RECORDING}"


def test_the_reference_is_current():
    assert surface.REFERENCE.read_text(encoding="utf-8") == surface.reference(), RECORDING


@pytest.mark.parametrize(
    ("old", "new", "holds"),
    [
        ("f()", "f(a=1)", True),
        ("f(a)", "f(a, b=(1, 2), *, c=None)", True),
        ("f(a, *, b=1)", "f(a, *, b=1, c=2)", True),
        ("f()", "f(a)", False),
        ("f(a)", "f(a, *, b)", False),
        ("f(a)", "f(a, /)", False),
        ("f(a, b=1)", "f(a, b=10)", False),
        ("f(a, b=1)", "f(a, *, b=1)", False),
        ("f(a)", "f(ab=1)", False),
        ("f(a)", "g(a)", False),
        ("A.b", "A.b(c=1)", False),
    ],
)
def test_a_call_may_only_gain_optional_parameters(old, new, holds):
    assert surface.broken([old], [new]) == ([] if holds else [old])


def test_a_break_is_recorded_only_if_the_changelog_explains_it():
    lost = ["ckw_py.ops.pad(x, widths)", "ckw_py.Tile.T", "ckw_py.ops.sum(x)", "ckw_py.ops.unpad(x)"]
    changelog = "### Breaks\n- `ops.pad(x)` went.\n- So did `ckw.Tile.T`, and `pa`.\n### New\n- `ops.sum`\n"
    assert surface.unexplained(lost, changelog) == lost[2:]
