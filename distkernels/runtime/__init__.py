"""Plans tiles as data, and runs the plans in this process or on dask."""
