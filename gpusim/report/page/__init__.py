"""A Result as HTML: a self-contained page, or a fragment for a notebook.

The modules here prepare what each section shows, and `templates/` draws it.
"""

import functools

import jinja2

from gpusim.advice import advice_for
from gpusim.arch import Arch
from gpusim.report import program, result_tables
from gpusim.report.page import banks, launches, listing, memory, pipeline, roofline
from gpusim.report.page.colours import Colours, heat
from gpusim.report.page.findings import checked
from gpusim.results import Result
from gpusim.results.program import ProgramResult
from gpusim.results.stalls import MEANINGS
from gpusim.support.diagnostics import KernelError
from gpusim.support.files import PathLike, output_format, write_atomically
from gpusim.support.text.words import address, counted, duration, percent, scaled
from gpusim.support.version import VERSION
from gpusim.trace.source_lines import code_at

__all__ = ["as_fragment", "as_page", "report_format", "save_failure", "save_report"]

_MOST_OPENED = 30
"""The kernels of a program whose longest launches its page opens."""


def as_page(result: Result) -> str:
    """Return the whole report, with advice and the checker's findings, as one HTML document."""
    if isinstance(result, ProgramResult):
        context = {"chart": memory.chart(result), "advice": advice_for(result), "code": code_at}
        return _rendered("program.html", result=result, most_opened=_MOST_OPENED, **context)
    colours = Colours(activity.activity for activity in result.roles)
    known = {line.source: line.code for line in result.source_lines}

    def code(source: str) -> str:
        return known.get(source) or code_at(source)

    return _rendered(
        "report.html",
        result=result,
        chart=memory.chart(result),
        colours=colours,
        pipelines=pipeline.pipelines(result, colours, code),
        code=code,
        advice=advice_for(result),
        check=checked(result),
    )


def as_fragment(result: Result) -> str:
    """Return the short form of the report that a notebook shows."""
    is_program = isinstance(result, ProgramResult)
    return _rendered(
        "notebook.html", result=result, chart=memory.chart(result), is_program=is_program
    )


def report_format(path: PathLike) -> str:
    return output_format(path, ("html", "htm"))


def save_report(result: Result, path: PathLike) -> None:
    report_format(path)
    write_atomically(path, as_page(result))


def save_failure(workload: str, arch: Arch, error: KernelError, path: PathLike) -> None:
    """Write the page of a kernel that does not run to its end."""
    page = _rendered("failure.html", workload=workload, arch=arch, findings=error.findings)
    write_atomically(path, page)


def _rendered(template: str, **context: object) -> str:
    return _templates().get_template(template).render(context)


@functools.cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    templates.filters |= {
        x.__name__: x for x in (address, counted, duration, heat, percent, scaled)
    }
    templates.filters["grouped"] = "{:,.0f}".format
    templates.tests["a"] = lambda cell, kind: isinstance(cell, kind)
    templates.globals |= {"tables": result_tables, "banks": banks, "roofline": roofline}
    templates.globals |= {"listing": listing, "meanings": MEANINGS}
    templates.globals |= {"program": program, "launches": launches}
    templates.globals["version"] = VERSION
    return templates
