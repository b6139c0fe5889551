"""Draws the words that the lanes of one phase want, bank by bank."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gpusim.report.pictures.grid import ALARM, EMPTY, draw_cells, figure_of
from gpusim.rules.banks import BankCost
from gpusim.rules.swizzles import BankReport
from gpusim.rules.tile_access import Access
from gpusim.support.diagnostics import InputError


def picture(subject: BankCost | Access | BankReport) -> Figure:
    if isinstance(subject, BankReport):
        options = {"Now": subject.current} | ({"Fixed": subject.best} if subject.better else {})
        panels = [
            [(f"{when}: {option.layout}"[:90], access.cost) for access in option.accesses]
            for when, option in options.items()
        ]
    else:
        panels = [[("", subject.cost if isinstance(subject, Access) else subject)]]
    if not panels[0] or not all(cost.phases for _, cost in panels[0]):
        raise InputError("no lane accesses shared memory, so there is nothing to draw")
    heights = [
        max(len(_rows(column[at][1])) for column in panels) + 3 for at in range(len(panels[0]))
    ]
    title = "The worst phase: each cell is a word, with the lane that wants it"
    figure = figure_of(7 * len(panels), 0.2 * sum(heights) + 0.8 * len(heights) + 0.5, title)
    grid = figure.subplots(len(heights), len(panels), squeeze=False, height_ratios=heights)
    for column, costs in enumerate(panels):
        for row, (name, cost) in enumerate(costs):
            _panel(grid[row, column], name, cost)
    return figure


def _rows(cost: BankCost) -> dict[int, dict[int, int]]:
    """Return, for each row of banks that the worst phase touches, a lane that wants each bank."""
    rows: dict[int, dict[int, int]] = {}
    for lane, offset in sorted(cost.worst_phase.items(), key=lambda item: item[1]):
        for word in cost.words(offset):
            rows.setdefault(word // cost.banks, {}).setdefault(word % cost.banks, lane)
    return rows


def _panel(axes: Axes, name: str, cost: BankCost) -> None:
    rows = _rows(cost)
    lanes = np.array(
        [[row.get(bank, EMPTY) for bank in range(cost.banks)] for row in rows.values()]
    )
    ways = (lanes != EMPTY).sum(axis=0)
    total = f"{cost.instruction}: {cost.wavefronts:,} wavefronts, {cost.conflicts:,} conflicts"
    draw_cells(
        axes, lanes, lambda r, c: lanes[r, c], title=f"{name}\n{total}".strip(), xlabel="bank"
    )
    for bank in np.flatnonzero(ways).tolist():
        style = {"color": ALARM, "weight": "bold"} if ways[bank] > 1 else {"color": "0.4"}
        axes.text(bank, len(rows), str(ways[bank]), style, ha="center", va="center", size=8)
    labels = [f"{row * cost.banks * 4:,} B" for row in rows]
    axes.set_yticks(range(len(rows) + 1), [*labels, "ways"])
    axes.set_ylim(len(rows) + 0.6, -0.5)
