"""What each part adds: the default VAT model with one part removed or replaced.

python examples/benchmarks/ablation.py [--tasks digits o3 ...] [--encoders auto convolutional]
"""

import argparse
from itertools import product

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from protocol import means, score, show
from tasks import TASKS, available

from skdimred import SiameseAETransformer, SiameseVATTransformer
from skdimred.siamese import _encoders

VARIANTS = {
    "VAT": (SiameseVATTransformer, {}),
    "no-labels": (SiameseVATTransformer, {}),
    "no-neighbours": (SiameseVATTransformer, {"neighbor_weight": 0}),
    "no-augmentation": (SiameseVATTransformer, {"augment": False}),
    "no-VAT": (SiameseVATTransformer, {"vat_weight": 0}),
    "AE": (SiameseAETransformer, {}),
}
SETTINGS = {
    "pool": "The hidden rows are in the pool",
    "few-labels": "Ten labels for each known class",
    "unseen-rows": "Fitted on a third of the rows, scored on the rest",
    "unseen-classes": "The hidden classes are never seen in fit",
}


def select_rows(split, setting):
    """Return masks of the rows to fit, to label and to score."""
    fitted, labelled, scored = np.ones_like(split.hidden), ~split.hidden, split.hidden
    if setting == "few-labels":
        shuffled = pd.Series(split.truth).sample(frac=1, random_state=0)
        labelled &= shuffled.groupby(shuffled).cumcount().sort_index().to_numpy() < 10
    elif setting == "unseen-rows":
        fitted = np.arange(len(split.X)) % 3 == 0
        scored = scored & ~fitted
    elif setting == "unseen-classes":
        fitted = ~split.hidden
    return fitted, labelled, scored


def evaluate_variant(task, split, setting, encoder, variant, seed, options):
    if options.no_pretrained:
        _encoders._SLOW_CANDIDATES[3] = ["convolutional"]
    fitted, labelled, scored = select_rows(split, setting)
    cls, parameters = VARIANTS[variant]
    model = cls(encoder=encoder, objective=options.objective, random_state=seed, **parameters)
    y = np.where(labelled & (variant != "no-labels"), split.truth, None)
    embedding = model.fit(split.X[fitted], y[fitted]).transform(split.X[scored])
    value = score(task, embedding, split.truth[scored])
    return {
        "task": task,
        "setting": setting,
        "encoder": encoder,
        "variant": variant,
        "score": value,
    }


def is_applicable(split, setting, encoder, variant):
    if split.X.ndim == 2 and (encoder == "convolutional" or variant == "no-augmentation"):
        return False
    # The other settings show what VAT and reconstruction are for.
    return setting == "pool" or (variant in ("VAT", "no-VAT", "AE") and not split.hidden.all())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    real = ["digits", "fashion", "omicron", "o3", "o3-rare", "zoo"]
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=real)
    parser.add_argument("--encoders", nargs="+", default=["auto"])
    parser.add_argument("--objective", choices=["neighbors", "paper"], default="neighbors")
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument("--settings", nargs="+", choices=SETTINGS, default=["pool"])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=1, help="number of processes")
    parser.add_argument("--no-pretrained", action="store_true", help='omit DINOv2 from "search"')
    options = parser.parse_args()

    tasks = list(available(options.tasks))
    for setting in options.settings:
        records = Parallel(options.jobs)(
            delayed(evaluate_variant)(task, split, setting, encoder, variant, seed, options)
            for task, splits in tasks
            for split, encoder, variant, seed in product(
                splits, options.encoders, options.variants, range(options.seeds)
            )
            if is_applicable(split, setting, encoder, variant)
        )
        if records:
            show(SETTINGS[setting], means(records, "score", ["encoder", "task"], "variant"))


if __name__ == "__main__":
    main()
