"""
All 11 parameters of a black-hole binary
========================================

A source of SNR 1,000 is inferred over the whole default prior of `make_lisa_signals`. Four
parameters are marginalised in ``reduced_likelihood.py``, `TemperedPosterior` learns the other
seven, and the exact likelihood weights new draws of all 11. It takes about three minutes.
"""

import matplotlib.pyplot as plt
from binaries import QUICK
from reduced_likelihood import NONLINEAR_PRIOR, MarginalLikelihood, ReducedBasis, make_injection

from skdimred import TemperedPosterior
from skdimred.plot import plot_corner

data, truth = make_injection(snr=1000, seed=0)
likelihood = MarginalLikelihood(ReducedBasis(), data)

# %%
# Each round raises the likelihood to a higher power ``beta``, and fits a flow to the result.

posterior = TemperedPosterior(
    log_likelihood=likelihood,
    prior=NONLINEAR_PRIOR,
    periodic=["longitude"],
    verbose=True,
    random_state=0,
    **({"n_draws": 300, "max_rounds": 2} if QUICK else {}),
).fit()

# %%
# The weights use the exact likelihood, so the errors of the reduced one and of the flow lower the
# efficiency but do not bias the result.

result = likelihood.reweight(posterior.proposal_, 300 if QUICK else 10_000)
print(f"{result.effective_sample_size:,.0f} effective draws ({result.efficiency:.0%})")
plot_corner({"reweighted": result}, truth=truth.to_numpy())
plt.show()
