"""Files as people save them → Arrow tables. Every door reads through `open_table`."""

from maxpost.tables.files.options import File
from maxpost.tables.files.table import FileTable, open_table

__all__ = ["File", "FileTable", "open_table"]
