"""Devices, threads, dtypes and seeds; batched inference; noise."""
