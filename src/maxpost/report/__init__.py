"""Plain records, and their rendering as text, HTML and figures."""
