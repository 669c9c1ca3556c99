"""Every neural estimator on the CPU and on a GPU, and the GPU against its own limits.

python examples/benchmarks/gpu.py [--only estimators features encoder]
"""

import argparse
from functools import partial

import numpy as np
import pandas as pd
import synthetic
import torch
from protocol import show, timed
from torch import nn

import skdimred
from skdimred.losses import info_nce_loss
from skdimred.model_selection import hide_labels
from skdimred.nn import ConvolutionalDescriptor, ConvolutionalEncoder, Distortion
from skdimred.nn.convolutional import downsample_samples

DEVICES = "cpu", "cuda", "auto"
N_GLITCHES = 8000
BATCH_SIZE = 128


def iter_workloads():
    """Yield a name, a function from a device to an estimator, the data, and a method to time."""
    vat = partial(skdimred.SiameseVATTransformer, random_state=0)
    for n_rows in 5000, 20_000, 100_000:
        yield f"Siamese, {n_rows:,} rows", vat, synthetic.make_labelled_table(n_rows), "transform"
    for n_rows in 500, N_GLITCHES:
        data = make_labelled_glitches(n_rows)
        yield f"Siamese, {n_rows:,} glitches", vat, data, "transform"
    network = partial(vat, encoder="convolutional")
    yield "convolutional, 500 glitches", network, make_labelled_glitches(500), "transform"
    X, theta = synthetic.make_chirps(500)
    for cls, parameters, data, method in [
        (skdimred.FlowDensity, {}, [theta], "score_samples"),
        (
            skdimred.FlowPosterior,
            {"embedding": skdimred.WaveformSVD(32), "noise": 1.0},
            [X, theta],
            "sample",
        ),
        (skdimred.DenoisingAutoencoder, {"noise": 1.0}, [X], "predict"),
        (skdimred.VariationalAutoencoder, {"noise": 1.0}, [X], "predict"),
    ]:
        yield f"{cls.__name__}, 500 rows", partial(cls, random_state=0, **parameters), data, method


def make_labelled_glitches(n_rows):
    X, truth = synthetic.glitches(n_rows)
    return X, hide_labels(truth, classes=np.unique(truth)[::2], share=0.5, random_state=0)


def measure_estimators():
    records = {}
    for name, make_estimator, data, method in iter_workloads():
        for device in DEVICES:
            model, seconds = timed(make_estimator(device=device).fit, *data)
            records.setdefault(f"{name}: fit", {})[device] = seconds
            seconds = timed(getattr(model, method), data[0])[1]
            records.setdefault(f"{name}: {method}", {})[device] = seconds
        print(name, records[f"{name}: fit"], records[f"{name}: {method}"], flush=True)
    show("Seconds, by device", pd.DataFrame(records).T, digits=3)


def measure_features():
    X = synthetic.glitches(N_GLITCHES)[0]
    model = skdimred.SiameseVATTransformer(encoder="spectrogram", device="cuda").fit(X[:500])
    calls = {
        "copy to the device": lambda: torch.from_numpy(X).cuda().sum().item(),
        "transform": partial(model.transform, X),
    }
    rates = {
        name: X.nbytes / 1e9 / min(timed(call)[1] for _ in "123") for name, call in calls.items()
    }
    show(f"{N_GLITCHES:,} glitches", pd.Series(rates, name="GB/s").to_frame(), digits=2)


def time_compiled_step(X, n_steps):
    """Return the seconds for a step of the contrastive training, in a bare compiled loop."""
    samples = downsample_samples(torch.from_numpy(X).cuda() / 255)
    network = ConvolutionalEncoder(ConvolutionalDescriptor(X.shape[1:]), 32).cuda().train()
    optimizer = torch.optim.AdamW(network.parameters(), fused=True)
    distort = Distortion()

    @torch.compile
    def compute_loss(x, rows):
        return info_nce_loss(nn.functional.normalize(network(x)), rows, 0.2)

    def train(n_steps):
        for _ in range(n_steps):
            rows = torch.randint(len(X), (BATCH_SIZE,), device="cuda").repeat(2)
            optimizer.zero_grad()
            compute_loss(distort(samples[rows]), rows).backward()
            optimizer.step()
        torch.cuda.synchronize()

    compile_seconds = timed(train, 3)[1]
    return timed(train, n_steps)[1] / n_steps, compile_seconds


def measure_encoder():
    X, y = make_labelled_glitches(N_GLITCHES)
    vat = partial(skdimred.SiameseVATTransformer, encoder="convolutional", device="cuda")
    seconds = {f"fit of {N_GLITCHES:,} glitches": timed(vat().fit, X, y)[1]}
    # Each of the two stages makes max_epochs passes. The difference cancels the fixed costs.
    short, long = (timed(vat(vat_weight=0, max_epochs=n).fit, X[:1280])[1] for n in (5, 35))
    seconds["a step, ours"] = (long - short) / (2 * 30 * 1280 / BATCH_SIZE)
    seconds["a step, compiled"], seconds["compiling"] = time_compiled_step(X[:1280], 300)
    show("The convolutional encoder", pd.Series(seconds, name="seconds").to_frame(), digits=4)


if __name__ == "__main__":
    parts = {
        "estimators": measure_estimators,
        "features": measure_features,
        "encoder": measure_encoder,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    chosen = parser.parse_args().only
    skdimred.SiameseVATTransformer(device="cpu").fit(np.eye(9))
    seconds = timed(skdimred.SiameseVATTransformer(device="cuda").fit, np.eye(9))[1]
    print(f"{torch.cuda.get_device_name()}: the first, tiny fit takes {seconds:.1f} s")
    for name in chosen:
        parts[name]()
