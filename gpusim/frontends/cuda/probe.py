"""Has the compiler tell the types of a kernel's parameters, and of the members of its structs.

The probe is an empty kernel template, appended to the source. It is instantiated with a list of
fields, each with its size, alignment and type, which are read back from its mangled name. This
sees through typedefs, macros and `extern "C"`.
"""

from collections.abc import Sequence

from gpusim.frontends.cuda.names import instance_of, split_outside_brackets
from gpusim.frontends.cuda.signature import Parameter

Form = tuple["Form", ...]
"""The forms of the members of a value that is given as a tuple. Any other value's is empty."""

_TEMPLATES = """
#line 1 "the arguments"
namespace gpusim_probe {
template <int Size, int Alignment, class T, class... Members> struct Field {};
template <class... Fields> struct List {};
template <class T> __global__ void report() {}
template <class T> T &any();
template <class T> auto whole(T &) { return Field<sizeof(T), alignof(T), T>{}; }
template <class... T> List<decltype(whole(any<T>()))...> fields(void (*)(T...));
"""


def source(forms: Sequence[Form]) -> str:
    """Return the code to append, for arguments of these forms."""
    lines: list[str] = []
    if any(forms):
        types = [f"T{at}" for at in range(len(forms))]
        classes = ", ".join(f"class {x}" for x in types)
        found = _fields(forms, [f"any<{x}>()" for x in types], lines)
        lines.append(f"template <{classes}> List<{found}> fields(void (*)({', '.join(types)}));")
    return _TEMPLATES + "\n".join(lines) + "\n}\n"


def _fields(forms: Sequence[Form], values: Sequence[str], lines: list[str]) -> str:
    """Return the C++ types that describe these values, and define what opens their structs."""
    described = []
    for form, value in zip(forms, values, strict=True):
        function = "whole"
        if form:
            names = [f"m{at}" for at in range(len(form))]
            members = _fields(form, names, lines)
            function = f"members{len(lines)}"
            lines += [
                f"template <class T> auto {function}(T &tuple) {{",
                f"auto &[{', '.join(names)}] = tuple;",
                f"return Field<sizeof(T), alignof(T), T, {members}>{{}}; }}",
            ]
        described.append(f"decltype({function}({value}))")
    return ", ".join(described)


def expression(kernel: str) -> str:
    """Return the name of the probe's instance for a kernel."""
    return f"gpusim_probe::report<decltype(gpusim_probe::fields(&{kernel}))>"


def parameters(symbol: str) -> list[Parameter]:
    """Return the parameters that the mangled name of the probe's instance describes."""
    (fields,) = _template_arguments(instance_of(symbol))
    return list(map(_parameter, _template_arguments(fields)))


def _parameter(field: str) -> Parameter:
    size, alignment, kind, *members = _template_arguments(field)
    inner = tuple(map(_parameter, members))
    return Parameter(int(size), kind, alignment=int(alignment), members=inner)


def _template_arguments(instance: str) -> list[str]:
    inside = instance.partition("<")[2].removesuffix(">")
    return [argument for argument in split_outside_brackets(inside, ",") if argument]
