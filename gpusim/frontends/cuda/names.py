"""The names of C++ kernels: mangled in a cubin, and short for people."""

import re
from collections.abc import Collection

import pycxxfilt

from gpusim.support.diagnostics import InputError, unknown

_ANONYMOUS = "(anonymous namespace)::"
_INTEGER_SUFFIX = re.compile(r"(?<=\d)u?l*\b")
_CUTILE_SIGNATURE = re.compile(r"_Kt\d(_[A-Z]\w*)?$")


def demangled(symbol: str) -> str:
    """Return a symbol as C++ declares it, or unchanged if it is not mangled."""
    try:
        return (pycxxfilt.itanium_demangle(symbol) or symbol).replace(_ANONYMOUS, "")
    except ValueError:
        return symbol


def split_outside_brackets(text: str, separator: str) -> list[str]:
    """Split text at each separator that lies in no brackets of any kind."""
    parts = [""]
    depth = 0
    for character in text:
        if character == separator and depth == 0:
            parts.append("")
        else:
            parts[-1] += character
        depth += (character in "<([{") - (character in ">)]}")
    return [part.strip() for part in parts]


def instance_of(symbol: str) -> str:
    """Return a kernel's name with its namespaces and template arguments."""
    return split_outside_brackets(demangled(symbol), "(")[0].removeprefix("void ")


def short_name(name: str) -> str:
    """Return a kernel's name without namespaces, template arguments and parameters."""
    return _CUTILE_SIGNATURE.sub("", instance_of(name).partition("<")[0].rpartition("::")[2])


def parameter_types(symbol: str) -> list[str]:
    """Return the types of the parameters that a mangled name lists. Other names list none."""
    listed = split_outside_brackets(demangled(symbol), "(")[1:]
    return split_outside_brackets(listed[0].removesuffix(")"), ",") if listed else []


def find_symbol(name: str | None, symbols: Collection[str]) -> str:
    """Return the one symbol that a name means, or the only symbol if there is no name.

    The name is mangled, or as in C++, where namespaces and template arguments may be left out.
    """
    if name in symbols:
        return str(name)
    found = [symbol for symbol in symbols if name is None or _means(name, symbol)]
    if len(found) == 1:
        return found[0]
    if not symbols:
        raise InputError("the code has no kernel")
    if not found:
        raise unknown("kernel", name, sorted(set(map(instance_of, symbols))))
    choices = sorted(map(instance_of, found))
    if len(set(choices)) < len(found):  # overloads differ only when mangled
        choices = sorted(found)
    raise InputError(f"{len(found)} kernels could be meant; name one of {', '.join(choices)}")


def _means(name: str, symbol: str) -> bool:
    wanted = _normalised(name)
    instance = _normalised(instance_of(symbol))
    return instance.endswith(wanted) or instance.partition("<")[0].endswith(wanted)


def _normalised(name: str) -> str:
    return "::" + _INTEGER_SUFFIX.sub("", name).replace(" ", "").removeprefix("::")
