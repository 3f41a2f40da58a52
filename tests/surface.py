"""The public surface. Run this file to record additions in public_api.txt and to rewrite docs/reference.md."""

import argparse
import ast
import inspect
import pkgutil
import re
import sys
import textwrap
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import ckw_py as ckw
from ckw_py import cli

RECORD = Path(__file__).with_name("public_api.txt")
CHANGELOG = Path(__file__).parents[1] / "CHANGELOG.md"
REFERENCE = Path(__file__).parents[1] / "docs" / "reference.md"

MODULES = ["ckw_py", "ckw_py.random", "ckw_py.ops", "ckw_py.testing", "ckw_py.tuning", "ckw_py.export", "ckw_py.onnx"]
# Users hold these classes' objects, but need no name for them.
RETURNED = {
    "ckw_py": [
        "ckw_py.runtime.compiled:CompiledKernel",
        "ckw_py.runtime.explaining.explanation:Explanation",
        "ckw_py.runtime.launch:BoundLaunch",
        "ckw_py.runtime.timing:Timing",
    ],
    "ckw_py.onnx": ["ckw_py.runtime.network:KernelTime", "ckw_py.onnx.session:Session"],
    "ckw_py.tuning": ["ckw_py.tuning.searching:Report", "ckw_py.tuning.searching:Trial"],
}
# Members that only the package's own layers may use. With "__init__", users do not call the class.
INTERNAL = {
    "AuthorError": "__init__",
    "BlockKernel": "__init__ arguments body launch names of pinned program requirements target tiles",
    "BlockSampler": "__init__ stage",
    "BlockTensor": "__init__ __getitem__ __setitem__",
    "BoundLaunch": "__init__",
    "CompiledKernel": "__init__",
    "DType": "__init__",
    "Edge": "__init__ rule value",
    "Explanation": "__init__",
    "Kernel": "__init__ arguments body launch names requirements target tiles",
    "KernelTime": "__init__",
    "Layout": "__init__ column_digits row_digits",
    "PreparedModel": "__init__",
    "Report": "__init__",
    "Session": "__init__",
    "StagedTile": "__init__ __getitem__ __matmul__ __add__ __radd__ __sub__ __rsub__ __mul__ __rmul__",
    "Target": "exact_division fast_fma group_private_bytes max_parameter_bytes tma vector_swizzles",
    "Tensor": "__init__ __getitem__ __setitem__",
    "TensorSampler": "__init__",
    "Tile": "__init__ __setitem__",
    "Timing": "__init__",
    "Trial": "__init__",
    "Var": "__init__",
}
_BINARY = "add:+ sub:- mul:* truediv:/ floordiv:// mod:% divmod:divmod pow:** matmul:@ and:& or:|"
_BINARY += " xor:^ lshift:<< rshift:>>"
_OTHERS = "neg:-x pos:+x abs:abs invert:~ lt:< le:<= gt:> ge:>= len:len iter:iter getitem:x[i] setitem:x[i]=v"
OPERATORS = {f"__{name}__": symbol for name, symbol in re.findall(r"(\w+):(\S+)", _OTHERS)}
for name, symbol in re.findall(r"(\w+):(\S+)", _BINARY):
    OPERATORS |= {f"__{name}__": symbol, f"__r{name}__": "", f"__i{name}__": f"{symbol}="}

INTRODUCTION = """\
# Reference

This is all of the public Python API. Public too are the `ckw` command, the [environment variables](devices.md#devices),
the [pytest plugin](testing.md#the-pytest-plugin), the [tuning file](tuning.md#the-file), and an export's
[C header](embedding.md) and [manifest](manifest.md). Anything else may change, even if its name has no underscore. So
may other generated code and the words of messages. A class with no parentheses here is not called: its objects come
from other calls.

`tests/surface.py` writes this page from the signatures and docstrings.
"""


class Entry(NamedTuple):
    spelling: str
    doc: str = ""
    members: tuple = ()
    is_class: bool = False


def parameters(function, hidden=()):
    """Without annotations, which are not a promise and whose spelling depends on Python's and NumPy's versions."""
    found = [each for each in inspect.signature(function).parameters.values() if each.name not in ("self", *hidden)]
    return str(inspect.Signature([each.replace(annotation=each.empty) for each in found]))


def own_doc(thing):
    return inspect.cleandoc(thing.__doc__ or "")


def assigned(cls):
    """The attributes that a class's own code declares, each with the string that follows it, if any."""
    (tree,) = ast.parse(textwrap.dedent(inspect.getsource(cls))).body
    found = {}
    for line, following in zip(tree.body, [*tree.body[1:], None], strict=True):
        if isinstance(line, ast.AnnAssign):
            found[line.target.id] = inspect.cleandoc(following.value.value) if isinstance(following, ast.Expr) else ""
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and ast.unparse(node.value) == "self":
            found.setdefault(node.attr, "")
    return found


def describe_class(cls, exported):
    name, hidden = cls.__name__, INTERNAL.get(cls.__name__, "").split()
    bases = [base for base in cls.__mro__[1:] if base in exported or issubclass(base, Exception)]
    own = [each for each in cls.__mro__ if each.__module__.startswith("ckw_py") and each not in bases]
    members, operators = {}, set()
    for owner in reversed(own):
        members |= {key: Entry(f"{name}.{key}", doc) for key, doc in assigned(owner).items()}
        for key, value in vars(owner).items():
            if key in OPERATORS:
                operators.add(key)
            elif inspect.isfunction(value) or isinstance(value, staticmethod | classmethod):
                spelling = f"{name}.{key}{parameters(getattr(cls, key))}"
                members[key] = Entry(spelling, own_doc(getattr(cls, key)))
            elif key not in members:
                is_property = hasattr(value, "__get__")
                members[key] = Entry(f"{name}.{key}", own_doc(value) if is_property else "")
    shown = [entry for key, entry in members.items() if (key[0] != "_" or key == "__call__") and key not in hidden]
    shown += [Entry(f"{name}.{key}") for key in OPERATORS if key in operators and key not in hidden]
    named_bases = [base.__name__ for base in cls.__bases__ if base in bases]
    shown += [Entry(f"{name} is a {base}") for base in named_bases]
    is_called = "__init__" not in hidden and not issubclass(cls, Exception)
    return Entry(name + (parameters(cls.__init__, hidden) if is_called else ""), own_doc(cls), tuple(shown), True)


def describe_module(name):
    module = import_module(name)
    things = {each: getattr(module, each) for each in module.__all__}
    things |= {path.partition(":")[2]: pkgutil.resolve_name(path) for path in RETURNED.get(name, ())}
    exported = [each for each in (*things.values(), ckw.CkwError) if inspect.isclass(each)]
    entries = []
    for key, thing in sorted(things.items()):
        if inspect.isclass(thing):
            entries.append(describe_class(thing, exported))
        else:
            entries.append(Entry(key + parameters(thing), own_doc(thing)) if callable(thing) else Entry(key))
    return Entry(name, own_doc(module), tuple(entries))


def describe_commands():
    entries = []
    for name, module in cli._COMMANDS.items():
        parser = argparse.ArgumentParser(add_help=False)
        module.add_arguments(parser)
        arguments = []
        for action in parser._actions:
            words = [" ".join(action.option_strings) or action.dest.upper()]
            words += ["VALUE"] * bool(action.option_strings and action.nargs != 0)
            words += ["..."] * (action.nargs in ("*", "+"))
            words += [f"(default {action.default})"] * bool(action.default)
            words += ["(required)"] * bool(action.option_strings and action.required)
            arguments.append(Entry(f"ckw {name} {' '.join(words)}", action.help))
        entries.append(Entry(f"ckw {name}", own_doc(module.run), tuple(arguments), True))
    return Entry("ckw", "The command, which is also `python -m ckw_py`.", tuple(entries))


def sections():
    return [*map(describe_module, MODULES), describe_commands()]


def lines():
    found = []
    for section in sections():
        prefix = "" if section.spelling == "ckw" else f"{section.spelling}."
        found += [prefix + each.spelling for entry in section.members for each in (entry, *entry.members)]
    return found


def broken(recorded, current):
    """The recorded lines that no longer hold. A call may gain defaults, and optional parameters after its others."""

    def extends(old, new):
        if old.endswith(", **kwargs)") and new.endswith(", **kwargs)"):
            return extends(old.replace(", **kwargs)", ")"), new.replace(", **kwargs)", ")"))
        if ", *, " in old and ", *, " in new:
            (head, keywords), (new_head, new_keywords) = old.split(", *, ", 1), new.split(", *, ", 1)
            return extends(f"{head})", f"{new_head})") and extends(f"(*, {keywords}", f"(*, {new_keywords}")
        for required in re.findall(r"[(\s](\w+)(?=[,)])", old):
            new = re.sub(rf"\b{required}=\w+", required, new)
        stem = old.removesuffix(")") + ("" if old.endswith("()") else ", ")
        added = re.split(r", (?=[a-z*/])", new.removeprefix(stem))
        is_longer = old.endswith(")") and new.startswith(stem) and all("=" in each or each[0] == "*" for each in added)
        return new == old or is_longer

    return [old for old in recorded if old not in current and not any(extends(old, new) for new in current)]


def table(entries):
    rows = [f"| `{each.spelling}` | {' '.join(each.doc.split()).replace('|', '&#124;')} |" for each in entries]
    return ["\n".join(["| Name | Meaning |", "|---|---|", *rows])] if rows else []


def listed(label, names):
    return [textwrap.fill(f"{label} {', '.join(f'`{each}`' for each in names)}.", 120)] if names else []


def tabled(label, entries):
    """Attributes and constants with nothing to explain share a line."""
    bare = [each.spelling for each in entries if not each.doc and "(" not in each.spelling]
    return [*table([each for each in entries if each.spelling not in bare]), *listed(label, bare)]


def class_parts(entry, earlier):
    """`earlier` has the members of each class so far, so that what two share is said once."""
    title = entry.spelling.partition("(")[0]
    members = [each._replace(spelling=each.spelling.removeprefix(title)[1:]) for each in entry.members]
    bases = [each.spelling.removeprefix("is a ") for each in members if each.spelling.startswith("is a ")]
    members = earlier[title] = members[: len(members) - len(bases)]
    parts = [f"### {title}", *[f"`{entry.spelling}`"] * (entry.spelling != title), entry.doc]
    for other, shared in earlier.items():
        if other != title and len(shared) > 2 and set(shared) <= set(members):
            parts, members = [*parts, f"It has all that `{other}` has."], [m for m in members if m not in shared]
    symbols = [OPERATORS[each.spelling] for each in members if OPERATORS.get(each.spelling)]
    rest = [each for each in members if each.spelling not in OPERATORS]
    return parts + listed("Derives from", bases) + tabled("Attributes:", rest) + listed("Operators:", symbols)


def reference():
    parts, earlier = [INTRODUCTION.rstrip()], {}
    for section in sections():
        parts += [f"## {section.spelling}", section.doc]
        parts += tabled("Constants:", [each for each in section.members if not each.is_class])
        parts += [part for each in section.members if each.is_class for part in class_parts(each, earlier)]
    return "\n\n".join(parts) + "\n"


def recorded():
    return RECORD.read_text(encoding="utf-8").splitlines()


def unexplained(lost, changelog):
    """A break may be recorded once a "Breaks" section of the changelog names it, in backticks."""
    breaks = "".join(re.findall(r"^#+ Breaks\n(.*?)(?=^#|\Z)", changelog, re.MULTILINE | re.DOTALL))
    named = {name.partition("(")[0].removeprefix("ckw.") for name in re.findall(r"`([^`]+)`", breaks)}
    return [line for line in lost if not any(f".{line.partition('(')[0]}".endswith(f".{name}") for name in named)]


def main():
    if lost := unexplained(broken(recorded(), lines()), CHANGELOG.read_text(encoding="utf-8")):
        advice = (
            'Nothing was written. Put these back, or name each under "Breaks" in CHANGELOG.md with its upgrade step:'
        )
        sys.exit("\n  ".join([advice, *lost]))
    RECORD.write_text("\n".join(lines()) + "\n", encoding="utf-8")
    REFERENCE.write_text(reference(), encoding="utf-8")


if __name__ == "__main__":
    main()
