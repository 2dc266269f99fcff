"""Write docs/api.md from the docstrings of the public names: ``python docs/make_api.py``."""

import functools
import importlib
import inspect
import pkgutil
import re
import textwrap
from pathlib import Path

import cantortrie

PAGE = Path(__file__).with_name("api.md")
INTRODUCTION = """\
# API reference

<!-- Generated from the docstrings by `python docs/make_api.py`. Edit those, not this page. -->

Every public name is listed here, and `help(name)` adds an example. Bad input raises `ValueError`
or `TypeError`. The terms are defined in [Concepts](concepts.md)."""
LISTS = {"Parameters", "Attributes", "Returns", "Yields", "Raises", "Warns", "See Also"}

# These are for the package's other folders, and not for users.
SEAMS = ("export_counts", "export_state", "import_state")


def public_objects():
    """Map each public name, as it is written after ``cantortrie.``, to its object."""
    found = {name: getattr(cantortrie, name) for name in cantortrie.__all__}
    for submodule in pkgutil.iter_modules(cantortrie.__path__):
        if not submodule.name.startswith("_"):
            module = importlib.import_module(f"cantortrie.{submodule.name}")
            for name in getattr(module, "__all__", ()):
                found[f"{submodule.name}.{name}"] = getattr(module, name)
    return {
        name: found[name]
        for name in sorted(found, key=lambda name: ("." in name, name.lower()))
        if not inspect.ismodule(found[name])
    }


def sections(item):
    """Split a NumPy-style docstring into its sections. The opening text has the title ""."""
    text = re.sub(r":\w+:`", "`", inspect.getdoc(item) or "").replace("``", "`")
    parts = ["", *re.split(r"^(\w[\w ]*)\n-{3,}\n", text, flags=re.MULTILINE)]
    return {title: body.strip() for title, body in zip(parts[::2], parts[1::2], strict=True)}


def bullets(title, body):
    for entry in re.split(r"\n+(?=\S)", body):
        head, _, description = entry.partition("\n")
        name, _, kind = head.partition(" : ")
        line = name if title in ("Returns", "Yields") and not kind else f"`{name}`"
        line += f" ({kind})" if kind else ""
        line += f": {' '.join(description.split())}" if description else ""
        yield textwrap.fill(
            line, 100, initial_indent="- ", subsequent_indent="  ", break_on_hyphens=False
        )


def prose(item):
    for title, body in sections(item).items():
        if title == "Examples":
            continue
        if title:
            yield f"*{title}*"
        yield "\n".join(bullets(title, body)) if title in LISTS else body


def call(name, item):
    """Show how to call something. Annotations print differently in each Python, so they go."""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(item).parameters.values()
        if parameter.name != "self"
    ]
    line = textwrap.fill(f"{name}{inspect.Signature(parameters)}", 100, subsequent_indent="    ")
    return f"```text\n{line}\n```"


def is_ours(item):
    return (getattr(item, "__module__", None) or "").startswith("cantortrie")


def members(cls, public_bases):
    """Collect the public methods and properties that no public base class documents."""
    found = {}
    for owner in cls.__mro__:
        if is_ours(owner) and not any(issubclass(base, owner) for base in public_bases):
            for name in vars(owner):
                if not name.startswith("_") and name not in SEAMS and hasattr(cls, name):
                    found.setdefault(name, getattr(cls, name))
    return found


def describe_class(name, cls, public):
    # A class that documents no parameters is only ever returned, never constructed.
    if "Parameters" in sections(cls):
        yield call(name, cls)
    yield from prose(cls)
    bases = {base: title for title, base in public.items() if base in cls.__mro__[1:]}
    if bases:
        yield f"It also has every member of {', '.join(map(link, bases.values()))}."
    own = members(cls, bases)
    properties = [
        f"| `{member}` | {' '.join(sections(item)[''].split())} |"
        for member, item in own.items()
        if isinstance(item, property | functools.cached_property)
    ]
    if properties:
        yield "\n".join(["| Property | Meaning |", "|---|---|", *properties])
    for member, item in own.items():
        if inspect.isroutine(item) and is_ours(item) and callable(item):
            yield f"### {name}.{member}"
            yield call(f"{name}.{member}" if inspect.ismethod(item) else member, item)
            yield from prose(item)


def link(name):
    return f"[`{name}`](#{name.lower().replace('.', '')})"


def page():
    public = public_objects()
    index = [
        f"| {link(name)} | {sections(item)[''].splitlines()[0]} |" for name, item in public.items()
    ]
    blocks = [INTRODUCTION, "\n".join(["| Name | Purpose |", "|---|---|", *index])]
    for name, item in public.items():
        blocks.append(f"## {name}")
        if inspect.isclass(item):
            blocks += describe_class(name, item, public)
        else:
            blocks += [call(name, item), *prose(item)]
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
