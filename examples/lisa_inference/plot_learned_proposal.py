"""
A learned proposal for emcee
============================

A `FlowDensity` fitted to a short chain proposes jumps across the whole posterior. The
Metropolis-Hastings rule corrects for its errors, so the chain stays exact.
"""

import time

import emcee
import matplotlib.pyplot as plt
import numpy as np
from binaries import QUICK, WHITE_DWARFS, compute_effective_sample_size

from skdimred import FlowDensity

n_steps = 30 if QUICK else 1000
truth = [1.944e-3, -22.0, 0.5, 2.97, 0.61, 3]
data = WHITE_DWARFS.make_signals([truth], noise=True, random_state=2)
pilot = WHITE_DWARFS.run_emcee(data, WHITE_DWARFS.initialize_walkers(truth), n_steps, moves=None)

# %%
# Thin the chain: near-duplicate rows would let the flow overfit.

start = time.perf_counter()
draws = pilot.get_chain(discard=n_steps // 3, thin=n_steps // 30, flat=True)
flow = FlowDensity(bounds=WHITE_DWARFS.bounds, n_couplings=2, random_state=0).fit(draws)
print(f"the flow was fitted in {time.perf_counter() - start:.1f} s")


def propose_positions(walkers, rng):
    """Return new positions, and the log ratio of proposal densities that emcee requires."""
    proposed = flow.sample(len(walkers), random_state=rng)
    old_log_density, new_log_density = flow.score_samples(np.vstack([walkers, proposed])).reshape(
        2, -1
    )
    return proposed, old_log_density - new_log_density


# %%
# The same number of likelihood calls with each move.

moves = {
    "stretch move (emcee's default)": emcee.moves.StretchMove(),
    "differential evolution": emcee.moves.DEMove(),
    "flow, with a fifth of stretch moves": [
        (emcee.moves.MHMove(propose_positions), 0.8),
        (emcee.moves.StretchMove(), 0.2),
    ],
}
_, axes = plt.subplots(3, sharex=True, sharey=True, figsize=(8, 6), layout="constrained")
for ax, (name, move) in zip(axes, moves.items(), strict=True):
    start = time.perf_counter()
    chain = WHITE_DWARFS.run_emcee(data, pilot.get_chain()[-1], 2 * n_steps, move).get_chain()
    effective_size = compute_effective_sample_size(chain)
    print(f"{name}: {effective_size:,.0f} effective draws in {time.perf_counter() - start:.0f} s")
    ax.plot(chain[:500, 0, 2], linewidth=0.8)
    ax.set(title=name, ylabel="cos inclination")
axes[-1].set(xlabel="step of one walker")
plt.show()
