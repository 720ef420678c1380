"""Observations that are not in memory: in a mapped file, in Parquet files, or on Dask."""
