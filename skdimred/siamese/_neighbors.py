"""Nearest neighbours, found on the device that holds the points."""

import math

import torch
from torch import Tensor

from .._torch.inference import scale_chunk_size
from .._torch.threads import run_in_thread_pool

MAX_EXACT_ROWS = 10_000

_N_PROBED_CELLS = 24
_N_VOTES = 6
_SAMPLED_ROWS_PER_CELL = 32
_N_LLOYD_STEPS = 4
_PAIR_CHUNK_SIZE = 2**19


def find_nearest_neighbors(points: Tensor, count: int, n_threads: int = 1) -> Tensor:
    """Return the indices of each row's ``count`` nearest other rows, the nearest first.

    Past `MAX_EXACT_ROWS` this is an inverted-file search: the rows are sorted into k-means cells,
    and each is compared with the members of nearby cells. Time grows as n to the power 1.5.
    """
    points = points - points.mean(0)  # Distances come from products, which round best near zero.
    if len(points) <= MAX_EXACT_ROWS:
        found = find_nearest_points(points, points, count + 1, n_threads)
    else:
        found = _search_cells(points, count + 1, n_threads)
    is_itself = found == torch.arange(len(points), device=points.device)[:, None]
    return found.gather(1, is_itself.byte().argsort(dim=1, stable=True)[:, :count])


def find_nearest_points(queries: Tensor, points: Tensor, count: int, n_threads: int = 1) -> Tensor:
    """Return the indices of each query's ``count`` nearest points exactly, the nearest first."""
    found = queries.new_empty(len(queries), min(count, len(points)), dtype=torch.long)
    size = math.ceil(scale_chunk_size(_PAIR_CHUNK_SIZE, points.device) / len(points))
    squared_norms = points.square().sum(1)

    def search_chunk(start: int) -> None:
        # The squared distances, less each query's squared norm.
        scores = torch.addmm(squared_norms, queries[start : start + size], points.T, alpha=-2)
        if count == 1 and scores.is_cpu:  # NumPy is ten times as fast at this.
            found[start : start + size, 0] = torch.from_numpy(scores.numpy().argmin(1))
        else:
            found[start : start + size] = scores.topk(found.shape[1], largest=False).indices

    starts = range(0, len(queries), size)
    run_in_thread_pool(search_chunk, starts, n_threads if len(starts) > 1 else 1)
    return found


def fit_centers(points: Tensor, count: int, n_threads: int = 1) -> Tensor:
    """Return ``count`` k-means centres, from a few steps on a random sample of ``points``."""
    sample = points[torch.randperm(len(points))[: _SAMPLED_ROWS_PER_CELL * count]]
    centers = sample[:count]
    for _ in range(_N_LLOYD_STEPS):
        cell = find_nearest_points(sample, centers, 1, n_threads)[:, 0]
        # Counting the old centre as a member leaves no cell empty.
        centers = centers.index_add(0, cell, sample) / (1 + cell.bincount(minlength=count)[:, None])
    return centers


def _search_cells(points: Tensor, count: int, n_threads: int) -> Tensor:
    n_cells = min(2 * math.isqrt(len(points)), len(points) // count)
    centers = fit_centers(points, n_cells, n_threads)
    nearest_cells = find_nearest_points(points, centers, _N_VOTES, n_threads)
    cells = nearest_cells[:, 0]
    members_by_cell = cells.argsort(stable=True).split(cells.bincount(minlength=n_cells).tolist())
    # Each row votes for its nearest cells, and a cell's members all search those with most votes.
    pairs = (n_cells * cells[:, None] + nearest_cells).flatten()
    votes = pairs.bincount(minlength=n_cells**2).view(n_cells, n_cells).fill_diagonal_(len(points))
    probed_by_cell = votes.topk(min(_N_PROBED_CELLS, n_cells)).indices.tolist()
    found = torch.arange(len(points), device=points.device)[:, None].repeat(1, count)

    def search_cell(cell: int) -> None:
        members = members_by_cell[cell]
        candidates = torch.cat([members_by_cell[other] for other in probed_by_cell[cell]])
        nearest = find_nearest_points(points[members], points.index_select(0, candidates), count)
        found[members, : nearest.shape[1]] = candidates[nearest]

    run_in_thread_pool(search_cell, cells.unique().tolist(), n_threads)
    return found
