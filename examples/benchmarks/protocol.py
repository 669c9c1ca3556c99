"""Scoring an embedding, and printing the results."""

import time
import warnings

import pandas as pd
from sklearn.cluster import KMeans
from tasks import GLITCH_TASKS

from skdimred.metrics import nmi_score, precision_at_k

warnings.filterwarnings("ignore", module="umap")


def kmeans_nmi(embedding, truth):
    kmeans = KMeans(len(set(truth)), n_init=10, random_state=0)
    return nmi_score(truth, kmeans.fit_predict(embedding))


def score(task, embedding, truth):
    return precision_at_k(embedding, truth) if "zoo" in task else kmeans_nmi(embedding, truth)


def ours(cls, task, seed, **parameters):
    encoder = "spectrogram" if task in GLITCH_TASKS else "auto"
    return cls(**{"encoder": encoder, "random_state": seed} | parameters)


def embed_hidden(model, split):
    """Fit on all rows, with the hidden ones unlabelled, and embed those."""
    return model.fit_transform(split.X, split.y)[split.hidden]


def timed(function, *arguments):
    start = time.perf_counter()
    result = function(*arguments)
    return result, time.perf_counter() - start


def show(title, table, digits=3):
    print(
        f"\n{title}\n\n{table.to_markdown(floatfmt=f'.{digits}f').replace(' nan ', '     ')}",
        flush=True,
    )


def means(records, values, index, columns):
    return pd.DataFrame(records).pivot_table(values, index, columns, sort=False)
