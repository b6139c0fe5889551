"""Describes the public interface as lines of text, one promise to a line.

At a release, renew the snapshot: python tests/released/interface.py > tests/released/interface.txt
"""

import ast
import enum
import inspect
import textwrap

import typer

import gpusim
from gpusim.cli import app

REQUIRED = " is required"


def promises():
    """Returns what a caller can rely on today, in Python and on the command line."""
    lines = []
    for name in gpusim.__all__:
        lines += _exported(f"gpusim.{name}", getattr(gpusim, name))
    lines += _command("$ gpusim", typer.main.get_command(app))
    return list(dict.fromkeys(lines))


def _exported(path, value):
    yield path
    if inspect.isclass(value):
        yield from _class(path, value)
    elif callable(value):
        yield from _parameters(path, value)
        returned = inspect.signature(value).return_annotation
        if _is_ours(returned) and returned.__name__ not in gpusim.__all__:
            yield from (f"{path}(...).{member}" for member in _members(returned))
    else:
        yield f"{path} is {value!r}"


def _class(path, kind):
    for base in kind.__mro__[1:]:
        if base.__name__ in gpusim.__all__:
            yield f"{path} derives from {base.__name__}"
    if hasattr(kind, "model_fields"):
        required = (name for name, field in kind.model_fields.items() if field.is_required())
        yield from (f"{path}: {name}{REQUIRED}" for name in required)
    elif inspect.isfunction(kind.__init__):
        yield from _parameters(path, kind)
    for name in _members(kind):
        yield f"{path}.{name}"
        member = getattr(kind, name, None)
        if inspect.isfunction(member) or inspect.ismethod(member):
            yield from _parameters(f"{path}.{name}", member)


def _is_ours(kind):
    return inspect.isclass(kind) and kind.__module__.startswith("gpusim")


def _members(kind):
    """Returns the public methods, fields and attributes, but for those that a library adds."""
    names = set()
    for base in filter(_is_ours, kind.__mro__):
        names |= {*vars(base), *inspect.get_annotations(base), *_assigned_attributes(base)}
    return sorted(name for name in names if not name.startswith(("_", "model_")))


def _assigned_attributes(kind):
    tree = ast.parse(textwrap.dedent(inspect.getsource(kind)))
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(value=ast.Name(id="self"), ctx=ast.Store()):
                yield node.attr


def _parameters(path, function):
    parameters = [x for x in inspect.signature(function).parameters.values() if x.name != "self"]
    for position, parameter in enumerate(parameters):
        if parameter.kind is parameter.VAR_POSITIONAL:
            yield f"{path}: takes any arguments from position {position}"
            continue
        if parameter.kind is parameter.VAR_KEYWORD:
            yield f"{path}: takes any keywords"
            continue
        subject = f"{path}: {parameter.name}"
        if parameter.kind is not parameter.KEYWORD_ONLY:
            yield f"{subject} is at position {position}"
        if parameter.kind is not parameter.POSITIONAL_ONLY:
            yield f"{subject} is a keyword"
        if parameter.default is parameter.empty:
            yield subject + REQUIRED
        else:
            yield from _default(subject, parameter.default)


def _default(subject, value):
    """Yields the default, unless it is an object such as a function, which has no stable text."""
    if isinstance(value, enum.Enum):
        value = value.value
    if isinstance(value, str | int | float | tuple | list | dict | None):
        yield f"{subject} defaults to {value!r}"


def _command(path, command):
    yield path
    arguments = [x for x in command.params if x.param_type_name == "argument"]
    for parameter in command.params:
        if parameter in arguments:
            names = [f"argument {arguments.index(parameter)}"]
        else:
            names = [*parameter.opts, *parameter.secondary_opts]
        for name in names:
            yield from _flag(f"{path}: {name}", parameter)
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from _command(f"{path} {name}", subcommand)


def _flag(subject, parameter):
    if getattr(parameter, "is_flag", False):
        yield f"{subject} is a switch"
    else:
        yield f"{subject} takes a value"
    if parameter.multiple or parameter.nargs == -1:
        yield f"{subject} can be repeated"
    if parameter.required:
        yield subject + REQUIRED
    else:
        yield from _default(subject, parameter.default)


if __name__ == "__main__":
    print("\n".join(promises()))
