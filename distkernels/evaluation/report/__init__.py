"""An evaluation as one self-contained HTML page."""

BEGINNING = "<!doctype html>\n<!-- distkernels report -->"
"""How every report starts, so that a later one may replace it."""
