from ._glitch_simulator.simulator import make_glitches as make_glitches
from ._gravity_spy.fetch import fetch_gravity_spy as fetch_gravity_spy
from ._gravity_spy.loading import load_gravity_spy as load_gravity_spy
from ._lisa.signals import compute_black_hole_spectra as compute_black_hole_spectra
from ._lisa.signals import make_lisa_signals as make_lisa_signals
from ._metadata import GlitchDataWarning as GlitchDataWarning
from ._samples.loading import load_samples as load_samples
