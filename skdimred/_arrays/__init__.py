"""Out-of-core arrays, chunked reads and Dask."""
