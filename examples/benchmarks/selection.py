"""Does a grid search on the labelled classes pick the model that is best on the unlabelled ones?

python examples/benchmarks/selection.py
"""

import numpy as np
import pandas as pd
from protocol import embed_hidden, kmeans_nmi, show
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import Pipeline
from tasks import Split

from skdimred import SiameseVATTransformer
from skdimred.metrics import PooledScorer, discovery_score
from skdimred.model_selection import ClassHoldoutSplit, hide_labels

CANDIDATES = {
    "default": {},
    "30 neighbours": {"n_neighbors": 30},
    "2 components": {"n_components": 2},
    "paper's objective": {"objective": "paper"},
    "collapsed": {"n_components": 1},
}


def main():
    X, truth = load_digits(return_X_y=True)
    models = [
        SiameseVATTransformer(random_state=0, **overrides) for overrides in CANDIDATES.values()
    ]
    pipeline = Pipeline([("emb", models[0]), ("km", KMeans(10, n_init=3, random_state=0))])
    rng, regrets = np.random.default_rng(0), []
    for _ in range(10):
        hidden = rng.permutation(10)[:5]
        split = Split(X, truth, np.isin(truth, hidden))
        true_nmi = [kmeans_nmi(embed_hidden(model, split), truth[split.hidden]) for model in models]
        y = hide_labels(truth, classes=hidden)
        searches = {
            "discovery_score": (ClassHoldoutSplit(), discovery_score),
            "PooledScorer": (ClassHoldoutSplit(), PooledScorer(X, y)),
            "KMeans.score": (KFold(2), None),
        }
        regret = {}
        for name, (cv, scoring) in searches.items():
            search = GridSearchCV(
                pipeline, {"emb": models}, cv=cv, scoring=scoring, refit=False, n_jobs=2
            )
            regret[name] = max(true_nmi) - true_nmi[search.fit(X, y).best_index_]
        print(
            np.sort(hidden),
            np.round(true_nmi, 3),
            {k: round(v, 3) for k, v in regret.items()},
            flush=True,
        )
        regrets.append(regret)
    regrets = pd.DataFrame(regrets)
    summary = {"splits of 10 within 0.03": (regrets <= 0.03).sum(), "mean NMI lost": regrets.mean()}
    show("The selected candidate against the best candidate", pd.DataFrame(summary), digits=2)


if __name__ == "__main__":
    main()
