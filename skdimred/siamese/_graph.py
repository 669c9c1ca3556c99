"""Target embeddings from random walks on the nearest-neighbour graph.

A random walk mixes within a class much faster than between classes, whatever the size of the
class, so each class has its own eigenvector. Contrasting rows with their batch would instead
favour clusters of equal size. Labels add no edges: labelled rows would otherwise separate from the
unlabelled rows of their own class.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils import gen_batches
from torch import Tensor

from .._torch.inference import scale_chunk_size
from .._torch.threads import run_in_thread_pool
from ._neighbors import find_nearest_neighbors, find_nearest_points

_ONE_WAY_WEIGHT = 0.01
_LONG_EDGE_WEIGHT = 0.01
_CROSSING_WEIGHT = 0.1
_N_CHECKED_NEIGHBORS = 10
_MAX_LANDMARKS = 1024
_MIN_WALK_LENGTH = 30
_NEIGHBORHOODS_PER_CLASS = 30
_N_EIGENPAIRS = 64
_N_FILTER_ROUNDS = 4
_FILTER_GAIN = 4
_FILTERED_COLUMNS = 32
_LENGTH_CHUNK_SIZE = 512
_MAX_CUTOFF = 0.999
_MIN_EFFECTIVE_RANK = 2.5
_MAX_EFFECTIVE_RANK = 24
_MIN_POSITION_WEIGHT = 0.1
_RARE_FRACTION = 0.02


class NeighborGraph(NamedTuple):
    """Symmetric edge weights, and the intrinsic dimension of the points."""

    weights: sparse.csr_array
    dimension: float
    #: The indices of the nearest points to each point.
    neighbors: Tensor


class GraphTargets(NamedTuple):
    """What the graph says of each row."""

    #: Unit vectors, whose inner products are the target similarities.
    embeddings: Tensor
    #: How often to draw each row, relative to the others.
    sampling_weights: Tensor


def compute_graph_targets(
    features: Tensor, n_neighbors: int, n_threads: int = 1, class_indices: Tensor | None = None
) -> GraphTargets:
    """Join each row's diffusion coordinates with its position in ``features``.

    The position orders the members of a class, and dominates when there are too few rows for
    walks.
    """
    n_neighborhoods = len(features) / n_neighbors
    if n_neighborhoods <= 10:
        return GraphTargets(_compute_positions(features), torch.ones(len(features)))
    diffusion = _embed_by_diffusion(features, n_neighbors, n_threads, class_indices)
    sampling_weights = _compute_sampling_weights(diffusion)
    weight = max((10 / n_neighborhoods) ** 2, _MIN_POSITION_WEIGHT)
    parts = [diffusion.mul_((1 - weight) ** 0.5), _compute_positions(features).mul_(weight**0.5)]
    return GraphTargets(torch.cat(parts, dim=1), sampling_weights)


def _compute_positions(features: Tensor) -> Tensor:
    # The extra coordinate keeps a row's distance from the centre when it is scaled to unit length.
    return F.normalize(F.pad(features, (0, 1), value=features.shape[1] ** 0.5))


def _embed_by_diffusion(
    features: Tensor, n_neighbors: int, n_threads: int, class_indices: Tensor | None
) -> Tensor:
    """Return unit vectors whose inner products are the overlaps of walks from the rows."""
    rows, nodes = _assign_nodes(features, n_threads)
    graph, dimension, neighbors = build_neighbor_graph(features[rows], n_neighbors, n_threads)
    if class_indices is not None:
        is_inside = _find_fully_labelled_rows(class_indices[rows], neighbors)
        is_crossing = is_inside.repeat(np.diff(graph.indptr)) != is_inside[graph.indices]
        graph.data[is_crossing] *= _CROSSING_WEIGHT
    values, vectors = compute_top_eigenpairs(graph, _N_EIGENPAIRS, features.device, n_threads)
    vectors *= vectors.new_tensor(values ** _select_walk_length(values, dimension))
    return F.normalize(vectors, eps=1e-30)[nodes]


def _assign_nodes(features: Tensor, n_threads: int) -> tuple[NDArray, NDArray]:
    """Return the row of each node of the graph, and the node of each row.

    Duplicates share a node: they would be each other's only neighbours. Nearby rows get nearby
    nodes, which halves the time of a product with the graph, through fewer cache misses.
    """
    values = features.contiguous().numpy(force=True)
    as_bytes = values.view(f"V{values[0].nbytes}").ravel()
    first, inverse = np.unique(as_bytes, return_index=True, return_inverse=True)[1:]
    cells = find_nearest_points(features, features[:: math.isqrt(len(features))], 1, n_threads)
    order = np.lexsort([first, cells.numpy(force=True)[first, 0]])
    return first[order], order.argsort()[inverse]


def _find_fully_labelled_rows(class_indices: Tensor, neighbors: Tensor) -> NDArray[np.bool]:
    """Mark the rows of each class in which most rows have only labelled ``neighbors``.

    Such a class has hardly any unlabelled members, so its edges to unlabelled rows are mostly
    errors. They would join new classes to each other by way of it.
    """
    is_labelled = class_indices >= 0
    is_surrounded = is_labelled[neighbors].all(1) & is_labelled
    fractions = (class_indices + 1).bincount(is_surrounded.float()) / (class_indices + 1).bincount()
    return (fractions[class_indices + 1] > 0.5).numpy()


def build_neighbor_graph(points: Tensor, n_neighbors: int, n_threads: int = 1) -> NeighborGraph:
    """Join mutual neighbours strongly, and other rows weakly.

    Weights fall with the neighbour's rank, and so adapt to the local density. The long edges, to
    the nearest of some landmarks, attach a small component to the class that it is nearest to.
    """
    n_points = len(points)
    self_loops = 1e-3 * sparse.eye_array(n_points, dtype=np.float32, format="csr")
    if n_points == 1:
        return NeighborGraph(self_loops, math.inf, torch.zeros(1, 1, dtype=torch.long))

    neighbors = find_nearest_neighbors(points, min(2 * n_neighbors, n_points - 1), n_threads)
    ranks = torch.arange(neighbors.shape[1]) / n_neighbors
    near = _build_edges(neighbors, ((1 + 2.5 * ranks) ** -1.5).expand(neighbors.shape))
    graph = near * near.T + _ONE_WAY_WEIGHT * (near + near.T)

    stride = max(10, math.ceil(n_points / _MAX_LANDMARKS))
    landmarks = stride * find_nearest_points(points, points[::stride], n_neighbors, n_threads)
    # Damping by distance leaves a class that is far from all others on its own.
    ends = torch.cat([neighbors[:, [(neighbors.shape[1] - 1) // 2, -1]], landmarks], dim=1)
    radii, outer_radii, distances = _compute_lengths(points, ends, n_threads).tensor_split(
        [1, 2], dim=1
    )
    far = _build_edges(landmarks, (radii / distances).clamp(max=1) ** 4)
    far *= _LONG_EDGE_WEIGHT * graph.sum() / (2 * far.sum())
    # In d dimensions, the radius grows as the number of neighbours to the power 1 / d.
    growth = (outer_radii / radii).log().median().item()
    dimension = max(1, math.log(2) / max(growth, 1e-6))
    weights = (graph + far + far.T + self_loops).tocsr()
    return NeighborGraph(weights, dimension, neighbors[:, :_N_CHECKED_NEIGHBORS].cpu())


def _compute_lengths(points: Tensor, ends: Tensor, n_threads: int) -> Tensor:
    """Return the distances, never 0, from each point to those that its row of ``ends`` indexes."""
    size = scale_chunk_size(_LENGTH_CHUNK_SIZE, points.device)
    # Preallocate: keeping each chunk's small output would fragment the heap, by gigabytes.
    lengths = points.new_empty(ends.shape)

    def measure_chunk(rows: slice) -> None:
        lengths[rows] = F.embedding(ends[rows], points).sub_(points[rows, None]).norm(dim=2)

    run_in_thread_pool(measure_chunk, gen_batches(len(points), size), n_threads)
    return lengths + 1e-6


def _build_edges(neighbors: Tensor, weights: Tensor) -> sparse.csr_array:
    n_points, count = neighbors.shape
    entries = weights.flatten().numpy(force=True), neighbors.int().flatten().numpy(force=True)
    starts = (count * np.arange(n_points + 1)).astype(
        sparse.get_index_dtype(maxval=neighbors.numel())
    )
    return sparse.csr_array((*entries, starts), (n_points, n_points))


def _select_walk_length(eigenvalues: NDArray, dimension: float) -> float:
    """Return the steps that mix a class, limited so that a useful number of eigenvectors survive.

    A class of m neighbourhoods is m ** (1 / d) across, and a walk takes the square of that.
    """
    length = _MIN_WALK_LENGTH * _NEIGHBORHOODS_PER_CLASS ** (2 / dimension)
    lengths = 2 ** np.arange(0, 12, 0.25)
    effective_ranks = (eigenvalues ** lengths[:, None]).sum(axis=1)
    rank = np.clip(np.sum(eigenvalues**length), _MIN_EFFECTIVE_RANK, _MAX_EFFECTIVE_RANK)
    return float(lengths[np.abs(effective_ranks - rank).argmin()])


def _compute_sampling_weights(diffusion: Tensor) -> Tensor:
    """Oversample a rare class up to `_RARE_FRACTION`, so that two of them share some batches.

    A row's mean squared similarity to all rows estimates the fraction that its class makes up.
    """
    second_moment = diffusion.T @ diffusion / len(diffusion)
    chunks = diffusion.split(2**14)
    fractions = torch.cat([((chunk @ second_moment) * chunk).sum(1) for chunk in chunks])
    return (_RARE_FRACTION / fractions.where(fractions > 0, 1)).clamp(min=1).cpu()


def compute_top_eigenpairs(
    graph: sparse.csr_array, count: int, device: torch.device | None = None, n_threads: int = 1
) -> tuple[NDArray, Tensor]:
    """Return the walk's top eigenvalues, clipped to [0, 1], and its symmetrised eigenvectors.

    This is subspace iteration with a Chebyshev filter. Lanczos methods stall on the repeated
    eigenvalue 1, of which a graph has one for each connected component.
    """
    multiply = _make_multiplier(graph, device)
    basis = torch.randn(graph.shape[0], min(count, graph.shape[0]), device=device)
    cutoff = 0.9
    for _ in range(_N_FILTER_ROUNDS):
        apply_filter = partial(_apply_chebyshev_filter, multiply, cutoff)
        run_in_thread_pool(apply_filter, basis.split(_FILTERED_COLUMNS, dim=1), n_threads)
        basis = torch.linalg.qr(basis).Q.contiguous()
        values, rotation = torch.linalg.eigh((basis.T @ multiply(basis)).double())
        cutoff = min(max(values[0].item(), 0.5), _MAX_CUTOFF)
    return values.clamp(0, 1).numpy(force=True), basis @ rotation.float()


def _apply_chebyshev_filter(
    multiply: Callable[[Tensor], Tensor], cutoff: float, vectors: Tensor
) -> None:
    """Damp eigenvalues from -1 to ``cutoff``, and amplify 1 some hundreds of times, in place."""
    center, radius = (cutoff - 1) / 2, (cutoff + 1) / 2
    previous = vectors.contiguous()
    current = multiply(previous).sub_(previous, alpha=center).div_(radius)
    for _ in range(round(_FILTER_GAIN / (1 - cutoff) ** 0.5)):
        shifted = multiply(current).sub_(current, alpha=center)
        previous, current = current, shifted.mul_(2 / radius).sub_(previous)
    vectors.copy_(current)


def _make_multiplier(
    graph: sparse.csr_array, device: torch.device | None
) -> Callable[[Tensor], Tensor]:
    """Return the product with the symmetrised walk matrix. SciPy's is several times slower."""
    scale = graph.sum(axis=1, dtype=np.float32) ** -0.5
    entries = scale.repeat(np.diff(graph.indptr))
    entries *= graph.data
    entries *= scale[graph.indices]
    columns, starts, weights = (
        torch.as_tensor(part, device=device) for part in (graph.indices, graph.indptr[:-1], entries)
    )
    return partial(F.embedding_bag, columns, offsets=starts, mode="sum", per_sample_weights=weights)
