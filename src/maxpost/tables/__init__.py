"""Files, tables, arrays and formulas, turned into designs."""
