"""Panels on a page. A panel is a function that draws into one Axes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from symssm.plots.library import require_matplotlib

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Panel = Callable[[Any], None]
WIDTH, HEIGHT = 8.0, 11.0  # inches: the most that a figure takes, which fits on A4 and letter paper
ALONE = 4.6, 3.4  # inches, for a single panel that is not against time
ROOMY, MOST_GROWTH = 7.5, 1.45  # inches, towards which a shorter figure's stacks grow, and by how much
MARGIN = 0.35  # inches, for the labels under a stack of panels


class Block(NamedTuple):
    """Panels in rows. In a `stack`, each column shares its horizontal axis."""

    panels: Sequence[Panel]
    columns: int = 1
    height: float | Sequence[float] = 2.1  # inches, for all rows or for each
    stack: bool = False
    level: bool = False  # each row shares its vertical axis
    title: str = ""

    @property
    def heights(self) -> list[float]:
        rows = -(-len(self.panels) // self.columns)
        return list(self.height) if isinstance(self.height, Sequence) else [self.height] * rows


def wrapped(panels: Sequence[Panel], most: int = 3, **options: Any) -> Block:
    """In as few rows as `most` columns allow, and as evenly filled."""
    rows = max(-(-len(panels) // most), 1)
    return Block(panels, max(-(-len(panels) // rows), 1), **options)


def arranged(blocks: Sequence[Block], figure: Figure | None = None) -> Figure:
    """Draws the blocks one under another, into an empty figure or a new one of pyplot's."""
    require_matplotlib()
    if figure is None:
        from matplotlib import pyplot

        figure = pyplot.figure()
    blocks = [block for block in blocks if block.panels]
    growth = min(max(ROOMY / sum(sum(block.heights) for block in blocks), 1), MOST_GROWTH)
    heights = [sum(each.heights) * growth + MARGIN if each.stack else sum(each.heights) for each in blocks]
    alone = len(blocks) == len(blocks[0].panels) == 1 and not blocks[0].stack
    figure.set_size_inches(ALONE if alone else (WIDTH, min(sum(heights), HEIGHT)))
    figure.set_layout_engine("constrained", hspace=0.02, h_pad=0.05)
    parts = figure.subfigures(len(blocks), height_ratios=heights, squeeze=False)[:, 0]
    for block, part in zip(blocks, parts, strict=True):
        _draw(block, part)
    return figure


def _draw(block: Block, part: Any) -> None:
    grid = part.add_gridspec(len(block.heights), block.columns, height_ratios=block.heights)
    drawn: list[Any] = []
    for i, panel in enumerate(block.panels):
        row, column = divmod(i, block.columns)
        above = drawn[column] if block.stack and row else None
        left = drawn[i - column] if block.level and column else None
        drawn.append(axes := part.add_subplot(grid[row, column], sharex=above, sharey=left))
        panel(axes)
        if block.stack and i + block.columns < len(block.panels):
            axes.tick_params(labelbottom=False)
            axes.xaxis.label.set_visible(False)
            axes.xaxis.offsetText.set_visible(False)
        if left:
            axes.tick_params(labelleft=False)
            axes.yaxis.label.set_visible(False)
    if block.title:
        part.suptitle(block.title, x=0.005, ha="left", fontsize=9, parse_math=False)
    if block.columns == 1:
        part.align_ylabels()
    if block.stack:
        _key(part, drawn)


def _key(part: Any, drawn: list[Any]) -> None:
    """One legend above a stack, where it hides nothing."""
    entries = {
        label: handle
        for axes in drawn
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    if entries:
        part.legend(
            entries.values(),
            entries,
            loc="outside upper right",
            ncols=min(len(entries), 6),
            frameon=False,
            fontsize=8,
            borderaxespad=0.1,
            columnspacing=1.2,
            handlelength=1.6,
        )
