"""Remakes published.json, and the table of docs/public-tables.md: make published DATA=FOLDER"""

import json
import sys

from report import DOCS, ROOT, fill_in, table

import gpusim
from gpusim.arch.counters import TIME
from gpusim.results.accuracy import ALL, HELD_OUT
from gpusim.support.files import write_atomically

SHOWN_FOR_THE_COPY = ("TCC_BUBBLE_sum", "TCC_EA0_WRREQ_64B_sum", "TCC_HIT_sum", TIME)


def rows(scores, arch):
    sets = [scores.get(name, {}) for name in (arch, f"{arch} {HELD_OUT}")]
    figures = {(family, x): None for each in sets for family in each for x in each[family]}
    for family, figure in sorted(figures, key=lambda key: key[0]):
        if family != ALL and (family != "copy counters" or figure in SHOWN_FOR_THE_COPY):
            found = (each.get(family, {}).get(figure) for each in sets)
            cells = (f"{100 * x['mean']:.1f} ({x['count']})" if x else "" for x in found)
            yield [f"`{family}`", "time" if figure == TIME else figure, *cells]


def main(folder):
    document = gpusim.validate(folder, jobs=None).to_dict()
    text = json.dumps(document, indent=2) + "\n"
    write_atomically(ROOT / "validation" / "published.json", text)
    header = ["Family", "Figure", "Tuned on", "Held out"]
    tables = {x: table(header, rows(document["archs"], x)) for x in ("b200", "mi300x")}
    fill_in(DOCS / "public-tables.md", tables)
    sys.exit("\n".join(f"{x['id']}: {x['error']}" for x in document["failures"]) or None)


if __name__ == "__main__":
    main(sys.argv[1])
