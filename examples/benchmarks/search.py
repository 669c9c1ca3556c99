"""Time one query of `SimilarityIndex` against scikit-learn's brute force.

    python examples/benchmarks/search.py

The rows are random unit vectors, as many as the glitches of O1 to O3. The time of an exact
search does not depend on their values.
"""

import time

import numpy as np
from joblib import cpu_count
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize

from skdimred import SimilarityIndex

N_ROWS, N_COMPONENTS, N_NEIGHBORS, N_QUERIES = 600_000, 32, 10, 25


def main() -> None:
    rng = np.random.default_rng(0)
    Z = normalize(rng.standard_normal((N_ROWS, N_COMPONENTS), dtype=np.float32))
    ids = np.array([f"glitch{row}" for row in range(N_ROWS)])
    times = rng.permutation(N_ROWS) * 100.0 + 1_126_000_000
    metadata = {"detector": rng.choice(["H1", "L1"], N_ROWS), "gps_time": times}

    start = time.perf_counter()
    index = SimilarityIndex().fit(Z, ids=ids, metadata=metadata)
    print(
        f"{N_ROWS:,} x {N_COMPONENTS}, {cpu_count()} cores; fit {time.perf_counter() - start:.2f} s"
    )
    brute = NearestNeighbors(n_neighbors=N_NEIGHBORS, algorithm="brute").fit(Z)
    searches = {
        "scikit-learn, brute force": lambda row: brute.kneighbors(Z[[row]]),
        "query": lambda row: index.query(Z[row], N_NEIGHBORS),
        "query_id": lambda row: index.query_id(ids[row], N_NEIGHBORS),
        "query_id, one detector": lambda row: index.query_id(ids[row], where={"detector": "L1"}),
        "query_time": lambda row: index.query_time(times[row], N_NEIGHBORS),
    }
    rows = rng.choice(N_ROWS, N_QUERIES)
    for name, search in searches.items():
        time.sleep(0.5)  # Lets the previous library's threads stop busy-waiting.
        seconds = []
        for row in rows:
            start = time.perf_counter()
            search(row)
            seconds.append(time.perf_counter() - start)
        print(f"{name:26} {1000 * np.median(seconds):6.1f} ms, median of {N_QUERIES}")

    expected = ids[brute.kneighbors(Z[rows], return_distance=False)]
    actual = [index.query(Z[row], N_NEIGHBORS)["id"] for row in rows]
    print(f"the same neighbours in the same order: {np.mean(expected == np.array(actual)):.0%}")


if __name__ == "__main__":
    main()
