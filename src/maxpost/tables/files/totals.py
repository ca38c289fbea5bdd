"""A row of totals below the data is no observation."""

import re
from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc

from maxpost.errors import InputError
from maxpost.tables.files.blocks import Block
from maxpost.tables.files.options import File, option

_TOTAL = re.compile(r"(?i)\s*((grand |sub)?totals?|total general|totale|totaal|sum|summe|gesamt|average|mean)\s*:?\s*")
_FEWEST_TERMS = 5  # a shorter column may end in its own sum by chance


class TotalsCheck:
    """Watches one file's blocks, to judge its last row by its label and by whether it sums the others."""

    def __init__(self, file: File) -> None:
        self._file = file
        self._sums: dict[str, float] = {}
        self._last: tuple[Block, Mapping[str, pa.Array]] | None = None

    def add(self, block: Block, columns: Mapping[str, pa.Array]) -> None:
        if self._file.keep_last_row or block.line_of is None:
            return
        self._last = block, columns
        for name, values in columns.items():
            if values.type == pa.float64():
                self._sums[name] = self._sums.get(name, 0.0) + pc.sum(values, min_count=0).as_py()

    def finish(self) -> None:
        if self._last is None:
            return
        block, columns = self._last
        sign = self._label(block) or self._sum(block, columns)
        if sign and block.line_of:
            row = len(block) - 1
            raise InputError(
                f"The last row, {block.where(row)}, looks like a row of totals: {sign}. Leave it out with "
                f"{option('skip_rows', [*self._file.skip_rows, block.line_of(row)])}, or pass "
                f"{option('keep_last_row', True)} if it is data."
            )

    def _label(self, block: Block) -> str | None:
        cells = block.last_cells()
        for at, cell in enumerate(cells):
            if _TOTAL.fullmatch(cell) and not "".join(cells[:at]).strip():
                # A word that other rows have too is a label, as "total" is among kinds of surgery.
                others = block.columns.get(at)
                if others is None or pc.sum(pc.equal(others, cell)).as_py() <= 1:
                    return f"its cell {at + 1} holds {cell!r}"
        return None

    def _sum(self, block: Block, columns: Mapping[str, pa.Array]) -> str | None:
        sign = None
        for name, total in self._sums.items():
            last, above = columns[name][-1].as_py(), pc.abs(columns[name][:-1])
            if last is None:
                continue
            if not abs(total - 2 * last) <= 1e-6 * abs(last):
                return None
            terms = block.first_row + (pc.sum(pc.greater(above, 0)).as_py() or 0)
            if terms >= _FEWEST_TERMS and abs(last) > (pc.max(above).as_py() or 0):
                sign = sign or f"{last:.15g} in column {name!r} is the sum of the rows above"
        return sign
