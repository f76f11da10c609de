"""From figures to tables, plots and a page."""
