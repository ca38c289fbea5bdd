"""Files, tables and arrays, turned into chunks of checked columns."""
