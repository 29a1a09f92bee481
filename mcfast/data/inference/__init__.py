"""Every guess about a table's columns: their kinds, dates, time and groups."""
