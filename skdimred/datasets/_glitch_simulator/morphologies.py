"""The waveform distribution of each glitch class.

Each function draws one glitch. Its percentiles are rounded from Omicron's triggers in the first
observing run, where those cover the class, and its shape follows from the class's likely cause.
Omicron's signal-to-noise ratio is that of one tile, so the whole glitch's is drawn higher.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from .waveforms import (
    TIME,
    Series,
    Spectrum,
    make_envelope,
    make_impulse_train,
    make_inspiral,
    make_noise_band,
    make_pulse,
    make_resonance,
    make_smooth_noise,
    make_tone,
    scale_to_snr,
)


class GlitchWaveform(NamedTuple):
    """A whitened spectrum, and the parameters that it was drawn with."""

    spectrum: Spectrum
    snr: float = np.nan  # of the main event, without its repeats and companions
    frequency: float = np.nan  # hertz
    duration: float = np.nan  # seconds
    duty_cycle: float = 0.0  # the fraction of the surrounding block with the same excess power


def draw_lognormal(rng: Generator, low: float, median: float, high: float) -> float:
    """Draw from the two-sided log-normal with these 16th, 50th and 84th percentiles."""
    z = np.clip(rng.normal(), -2.5, 2.5)
    return float(median * (high / median if z > 0 else median / low) ** z)


def draw_snr(rng: Generator, low: float, median: float, high: float) -> float:
    """Draw a signal-to-noise ratio, clipped at Gravity Spy's trigger threshold of 7.5."""
    return max(draw_lognormal(rng, low, median, high), 7.5)


def _make_pulse_glitch(
    rng: Generator, snr: float, frequency: float, width: float
) -> GlitchWaveform:
    return GlitchWaveform(snr * make_pulse(rng, frequency, width), snr, frequency, 1 / frequency)


def _make_resonance_glitch(
    rng: Generator, snr: float, frequency: float, duration: float
) -> GlitchWaveform:
    return GlitchWaveform(snr * make_resonance(rng, frequency, duration), snr, frequency, duration)


def _add_companions(
    glitch: GlitchWaveform, companions: Spectrum, duty_cycle: float = 0.0
) -> GlitchWaveform:
    return glitch._replace(spectrum=glitch.spectrum + companions, duty_cycle=duty_cycle)


def draw_blip(rng: Generator) -> GlitchWaveform:
    """Draw a pulse of about one cycle and a few milliseconds, of unknown cause."""
    snr, frequency = draw_snr(rng, 15, 24, 45), draw_lognormal(rng, 100, 160, 260)
    return _make_pulse_glitch(rng, snr, frequency, draw_lognormal(rng, 0.75, 0.95, 1.2))


def draw_koi_fish(rng: Generator) -> GlitchWaveform:
    """Draw a blip so loud that the whitening filter's ringing at the mains line is visible."""
    snr, frequency = draw_snr(rng, 80, 145, 280), draw_lognormal(rng, 60, 100, 165)
    return _make_pulse_glitch(rng, snr, frequency, draw_lognormal(rng, 0.7, 0.85, 1.05))


def draw_tomte(rng: Generator) -> GlitchWaveform:
    """Draw a low-frequency blip, which is triangular in a spectrogram."""
    snr, frequency = draw_snr(rng, 13, 18, 28), draw_lognormal(rng, 38, 47, 56)
    return _make_pulse_glitch(rng, snr, frequency, draw_lognormal(rng, 0.65, 0.8, 0.95))


def draw_repeating_blips(rng: Generator) -> GlitchWaveform:
    """Draw blips from one source, either periodic or at a few random times."""
    first = _make_pulse_glitch(
        rng, draw_snr(rng, 18, 35, 75), draw_lognormal(rng, 120, 210, 360), 1.05
    )
    if rng.random() < 0.4:
        delays = _draw_repeat_times(
            rng, draw_lognormal(rng, 0.15, 0.25, 0.5), jitter=rng.uniform(0, 0.4)
        )
    else:
        count = rng.integers(1, 5)
        delays = rng.choice([-1, 1], count) * rng.lognormal(np.log(0.3), 0.9, count).clip(0.03, 1.9)
    repeats = first.spectrum * make_impulse_train(delays, rng.uniform(0.35, 1, len(delays)))
    return _add_companions(first, repeats, duty_cycle=rng.uniform(0, 1) * (len(delays) > 4))


def draw_extremely_loud(rng: Generator) -> GlitchWaveform:
    """Draw an impulse that saturates the controls, a long low-frequency burst, or a lock loss."""
    snr, frequency = draw_snr(rng, 350, 1200, 3000), draw_lognormal(rng, 35, 90, 280)
    duration, kind = draw_lognormal(rng, 0.05, 0.25, 1.0), rng.random()
    if kind < 0.7:
        recovery = make_noise_band(
            rng, draw_lognormal(rng, 15, 25, 50), 0.6, make_envelope(duration / 2, duration)
        )
        shape = (
            make_pulse(rng, frequency, rng.uniform(0.9, 1.5))
            + draw_lognormal(rng, 0.02, 0.08, 0.3) * recovery
        )
    elif kind < 0.85:
        duration *= 4
        shape = make_noise_band(
            rng, frequency / 3, rng.uniform(0.35, 0.7), make_envelope(0, duration)
        )
    else:
        onset, duration = rng.uniform(-0.1, 0.2), 4 * duration
        shape = make_noise_band(
            rng, frequency, 2.0, make_envelope(onset, duration) * (onset < TIME)
        )
    return GlitchWaveform(scale_to_snr(shape, snr), snr, frequency, duration)


def draw_light_modulation(rng: Generator) -> GlitchWaveform:
    """Draw fluctuations of the radio-frequency sidebands: pulses and low-frequency noise."""
    spike = _make_pulse_glitch(
        rng, draw_snr(rng, 16, 30, 85), draw_lognormal(rng, 90, 140, 220), 1.05
    )
    count = rng.poisson(2)
    delays = rng.normal(0, draw_lognormal(rng, 0.03, 0.2, 0.8), count).clip(-2, 2)
    spikes = spike.spectrum * make_impulse_train(delays, rng.uniform(-0.9, 0.9, count))
    duration = draw_lognormal(rng, 0.3, 0.7, 1.6)
    low_band = make_noise_band(
        rng, draw_lognormal(rng, 11, 14, 18), 0.35, make_envelope(duration / 3, duration)
    )
    low_band *= spike.snr * draw_lognormal(rng, 0.35, 0.8, 1.6)
    return _add_companions(spike, spikes + low_band)._replace(duration=duration)


def draw_low_frequency_burst(rng: Generator) -> GlitchWaveform:
    """Draw light scattered by a slow surface: bursts at the lowest frequencies."""
    snr, frequency = draw_snr(rng, 12, 20, 50), 10 + draw_lognormal(rng, 0.8, 3, 6.5)
    duration, width = draw_lognormal(rng, 0.2, 0.4, 0.9), rng.uniform(0.25, 0.5)
    delays = rng.uniform(-2, 2, rng.poisson(1.5))
    others = sum((rng.uniform(0.2, 0.8) * make_envelope(t, duration) for t in delays), 0 * TIME)
    hump = make_noise_band(rng, frequency, width, make_envelope(0, duration))
    side_bursts = make_noise_band(rng, frequency, width, others)
    return GlitchWaveform(
        snr * (hump + rng.uniform(0.3, 1) * side_bursts), snr, frequency, duration
    )


def draw_low_frequency_lines(rng: Generator) -> GlitchWaveform:
    """Draw a suspension resonance that is excited for a few seconds."""
    frequency = 10.5 + draw_lognormal(rng, 0.4, 1.3, 4.5)
    return _make_resonance_glitch(
        rng, draw_snr(rng, 8.5, 12, 24), frequency, draw_lognormal(rng, 1.6, 2.2, 3.2)
    )


def draw_power_line(rng: Generator) -> GlitchWaveform:
    """Draw a load switching on, which excites the mains line and its sidebands."""
    frequency = 60 + rng.choice([-1, 1]) * draw_lognormal(rng, 0.3, 1, 3)
    duration = draw_lognormal(rng, 0.2, 0.32, 0.5)
    glitch = _make_resonance_glitch(rng, draw_snr(rng, 9, 12, 15), frequency, duration)
    sideband = make_resonance(rng, rng.normal(60, 3), duration)
    return _add_companions(glitch, glitch.snr * rng.uniform(0, 0.6) * sideband)


def draw_air_compressor(rng: Generator) -> GlitchWaveform:
    """Draw a transient of a compressor's motor, near 50 Hz."""
    frequency = draw_lognormal(rng, 46.5, 48.3, 49.5)
    return _make_resonance_glitch(
        rng, draw_snr(rng, 8, 9, 11.5), frequency, draw_lognormal(rng, 0.13, 0.2, 0.3)
    )


def draw_ripples_1400(rng: Generator) -> GlitchWaveform:
    """Draw a short resonance near 1.5 kHz, of unknown cause."""
    frequency = draw_lognormal(rng, 1480, 1520, 1540)
    return _make_resonance_glitch(
        rng, draw_snr(rng, 9.5, 11, 14), frequency, draw_lognormal(rng, 0.03, 0.05, 0.08)
    )


def draw_lines_1080(rng: Generator) -> GlitchWaveform:
    """Draw a continuously fluctuating resonance of the output mode cleaner."""
    frequency = draw_lognormal(rng, 1075, 1085, 1100)
    glitch = _make_resonance_glitch(
        rng, draw_lognormal(rng, 7, 7.7, 9), frequency, draw_lognormal(rng, 0.02, 0.04, 0.08)
    )
    flicker = make_noise_band(
        rng, frequency, 0.008, np.exp(make_smooth_noise(rng, 5) / 2) * make_envelope(0, 5)
    )
    return _add_companions(
        glitch, draw_lognormal(rng, 16, 21, 28) * flicker, duty_cycle=rng.uniform(0, 0.4)
    )


def draw_violin_mode(rng: Generator) -> GlitchWaveform:
    """Draw excitations of the mirror suspension fibres, near multiples of 500 Hz."""
    snr, duration = draw_snr(rng, 11, 17, 28), draw_lognormal(rng, 0.02, 0.04, 0.1)
    modes = rng.uniform(490, 515) * np.array([1, 1, 2, 2, 3, 4]) * rng.normal(1, 0.035, 6)
    weights = rng.random(len(modes)) ** 2
    weights /= weights.max()
    excitation = sum(
        s * make_resonance(rng, mode, duration) for s, mode in zip(weights, modes, strict=True)
    )
    count = rng.poisson(2)
    repeats = 1 + make_impulse_train(rng.uniform(-2, 2, count), rng.uniform(0.3, 0.9, count))
    low_band = rng.exponential(0.8) * make_noise_band(
        rng, 30, 0.9, make_envelope(rng.uniform(-1, 1), 0.7)
    )
    return GlitchWaveform(
        snr * (excitation * repeats + low_band), snr, modes[weights.argmax()], duration
    )


def draw_scattered_light(rng: Generator) -> GlitchWaveform:
    """Draw scattering arches at 2 |v| / wavelength, with harmonics from multiple reflections."""
    snr, frequency = draw_snr(rng, 16, 23, 38), draw_lognormal(rng, 20, 28, 36)
    duration, apex = draw_lognormal(rng, 2.2, 3.2, 5), rng.normal(0, 0.2)
    speed = np.abs(np.cos(np.pi * (TIME - apex) / duration))
    swing = np.exp(0.2 * make_smooth_noise(rng, 0.7)) * make_envelope(apex, 1.4 * duration)
    bounces = rng.integers(1, 4)  # of the brightest arch
    arches = np.zeros(1, np.complex64)
    for order in range(bounces, bounces + rng.integers(1, 4)):
        track = frequency * order / bounces * speed
        brightness = rng.uniform(0.45, 0.9) ** (order - bounces)
        arches = arches + brightness * make_tone(rng, track, swing * speed**3)
    return GlitchWaveform(snr * arches, snr, frequency, duration)


def draw_paired_doves(rng: Generator) -> GlitchWaveform:
    """Draw fringes from the beamsplitter's 0.4 Hz motion, with alternating frequency sweeps."""
    snr, frequency = draw_snr(rng, 15, 26, 38), draw_lognormal(rng, 26, 36, 52)
    duration, period = draw_lognormal(rng, 0.06, 0.1, 0.16), draw_lognormal(rng, 1.1, 1.25, 1.4)
    sweep = rng.normal(0, 0.7) / duration
    doves = np.zeros(1, np.complex64)
    for turn in range(-2, 3):
        center = turn * (period + rng.normal(0, 0.05))
        track = frequency * np.exp(np.tanh((-1) ** turn * sweep * (TIME - center)))
        envelope = make_envelope(center, duration)
        dove = make_tone(rng, track, envelope) + make_noise_band(rng, frequency, 0.6, envelope)
        doves = doves + scale_to_snr(dove, rng.uniform(0.7, 1) if turn else 1)
    return GlitchWaveform(snr * doves, snr, frequency, duration, rng.uniform(0.2, 1))


def draw_helix(rng: Generator) -> GlitchWaveform:
    """Draw clusters of closely spaced pulses, probably from a calibration laser."""
    snr, frequency = draw_snr(rng, 15, 18, 23), draw_lognormal(rng, 110, 135, 160)
    duration = draw_lognormal(rng, 0.015, 0.025, 0.04)
    beats = np.r_[0, _draw_repeat_times(rng, draw_lognormal(rng, 0.2, 0.3, 0.5), jitter=0.35)]
    times = beats[:, None] + rng.normal(0, duration / 2, (len(beats), 3))
    heights = rng.normal(1, 0.25, times.shape) * rng.choice([-1, 1], times.shape)
    shape = make_pulse(rng, frequency, rng.uniform(1.0, 1.4))
    central = scale_to_snr(shape * make_impulse_train(times[0], heights[0]), snr)
    others = 0.5 * snr * shape * make_impulse_train(times[1:].ravel(), heights[1:].ravel())
    return GlitchWaveform(central + others, snr, frequency, duration, rng.uniform(0.1, 0.7))


def draw_scratchy(rng: Generator) -> GlitchWaveform:
    """Draw light scattered by a vibrating baffle: a noise band modulated at 10 to 30 Hz."""
    snr, frequency = draw_lognormal(rng, 6.5, 7.5, 8.5), draw_lognormal(rng, 105, 150, 205)
    duration, rate = draw_lognormal(rng, 3.5, 7, 12), rng.uniform(10, 30)
    chopping = np.cos(np.pi * rate * TIME + make_smooth_noise(rng, 4)) ** 2
    envelope = chopping * np.exp(0.35 * make_smooth_noise(rng, 4)) * make_envelope(0, duration)
    band = make_noise_band(rng, frequency, rng.uniform(0.15, 0.3), envelope)
    loudest = _make_pulse_glitch(rng, snr, frequency, rng.uniform(0.25, 0.4))
    scratches = draw_lognormal(rng, 33, 42, 54) * min(duration / 5, 1) ** 0.5 * band
    return _add_companions(loudest, scratches, rng.uniform(0, 0.4))._replace(duration=duration)


def draw_whistle(rng: Generator) -> GlitchWaveform:
    """Draw the beat between two radio-frequency oscillators, as one drifts past the other.

    Their difference has an extremum near the centre. That gives a V if the two never meet or just
    cross, and a W if they cross and cross back.
    """
    snr, frequency = draw_snr(rng, 26, 33, 45), draw_lognormal(rng, 500, 1050, 1600)
    duration, kind = draw_lognormal(rng, 0.1, 0.26, 0.6), rng.random()
    phase = (TIME - rng.normal(0, 0.04 + 0.08 * duration)) / (duration / 2)
    if kind < 0.45:
        beat = 1 - phase**2
    elif kind < 0.7:
        beat = 1 + (2 * phase) ** 2 * draw_lognormal(rng, 0.1, 0.25, 0.7)
    else:
        beat = 4 * phase
    track = frequency * np.abs(beat + rng.normal(0, 0.03) * phase**3)
    # The beat is sensing noise, so it is visible only where shot noise dominates.
    envelope = track / np.hypot(track, 350) * (track < 2600) * make_envelope(0, 6 * duration)
    snr *= (duration / 0.26) ** 0.25
    return GlitchWaveform(snr * make_tone(rng, track, envelope), snr, frequency, duration)


def draw_wandering_line(rng: Generator) -> GlitchWaveform:
    """Draw a beat note or motor line that drifts in frequency and amplitude."""
    snr, frequency = draw_snr(rng, 48, 70, 110), draw_lognormal(rng, 560, 820, 1150)
    duration, drift_rate = draw_lognormal(rng, 0.8, 2.5, 6), draw_lognormal(rng, 3, 7, 18)
    # The drift is flat near its top and falls away steeply, like the arch of a whistle.
    dips = np.clip(make_smooth_noise(rng, drift_rate), 0, None) ** 2 * rng.uniform(0.2, 0.8)
    track = frequency * np.exp(0.04 * make_smooth_noise(rng, drift_rate) - dips)
    envelope = np.exp(-2 * dips) * make_envelope(0, duration)
    line = make_tone(rng, track, envelope) + rng.exponential(0.25) * make_tone(
        rng, track / 2, envelope
    )
    return GlitchWaveform(snr * min(duration / 2.5, 1) ** 0.5 * line, snr, frequency, duration)


def draw_chirp(rng: Generator) -> GlitchWaveform:
    """Draw the inspiral and merger of two black holes, as in a hardware injection."""
    snr, total_mass = draw_snr(rng, 14, 20, 30), draw_lognormal(rng, 25, 42, 68)
    spectrum, frequency, duration = make_inspiral(rng, total_mass, mass_ratio=rng.uniform(0.3, 1))
    return GlitchWaveform(snr * spectrum, snr, frequency, duration)


def draw_no_glitch(rng: Generator) -> GlitchWaveform:
    """Return an empty waveform."""
    return GlitchWaveform(np.zeros(1, np.complex64), snr=0.0)


def draw_none_of_the_above(rng: Generator) -> GlitchWaveform:
    """Draw a few bursts of arbitrary frequency, bandwidth and duration."""
    snr, frequency = draw_snr(rng, 9, 15, 45), draw_lognormal(rng, 22, 55, 200)
    duration = draw_lognormal(rng, 0.03, 0.15, 0.7)
    burst = make_noise_band(
        rng, frequency, draw_lognormal(rng, 0.12, 0.35, 0.8), make_envelope(0, duration)
    )
    if rng.random() < 0.3:
        delays = _draw_repeat_times(rng, max(2 * duration, 0.1) * rng.uniform(1, 3), jitter=0.1)
        burst = burst * (1 + make_impulse_train(delays, rng.uniform(0.4, 1, len(delays))))
    other = make_noise_band(
        rng, draw_lognormal(rng, 20, 80, 400), 0.4, make_envelope(rng.normal(0, 0.3), duration)
    )
    return GlitchWaveform(snr * (burst + rng.exponential(0.4) * other), snr, frequency, duration)


def _draw_repeat_times(rng: Generator, period: float, *, jitter: float) -> Series:
    """Draw nearly periodic times across the longest view, excluding the centre."""
    steps = np.arange(1, 2.3 / period + 1)
    steps = np.r_[-steps, steps]
    return (period * (steps + rng.normal(0, jitter, len(steps)))).clip(-2.6, 2.6)


class GlitchClass(NamedTuple):
    """A class's morphology, and its counts in version 1.2 of Gravity Spy's training set."""

    draw: Callable[[Generator], GlitchWaveform]
    hanford_count: int
    livingston_count: int


CLASSES = {
    "1080Lines": GlitchClass(draw_lines_1080, 327, 0),
    "1400Ripples": GlitchClass(draw_ripples_1400, 0, 81),
    "Air_Compressor": GlitchClass(draw_air_compressor, 55, 3),
    "Blip": GlitchClass(draw_blip, 1452, 369),
    "Chirp": GlitchClass(draw_chirp, 28, 32),
    "Extremely_Loud": GlitchClass(draw_extremely_loud, 266, 181),
    "Helix": GlitchClass(draw_helix, 3, 276),
    "Koi_Fish": GlitchClass(draw_koi_fish, 517, 189),
    "Light_Modulation": GlitchClass(draw_light_modulation, 511, 1),
    "Low_Frequency_Burst": GlitchClass(draw_low_frequency_burst, 166, 455),
    "Low_Frequency_Lines": GlitchClass(draw_low_frequency_lines, 79, 368),
    "No_Glitch": GlitchClass(draw_no_glitch, 65, 52),
    "None_of_the_Above": GlitchClass(draw_none_of_the_above, 51, 30),
    "Paired_Doves": GlitchClass(draw_paired_doves, 27, 0),
    "Power_Line": GlitchClass(draw_power_line, 273, 176),
    "Repeating_Blips": GlitchClass(draw_repeating_blips, 230, 33),
    "Scattered_Light": GlitchClass(draw_scattered_light, 385, 58),
    "Scratchy": GlitchClass(draw_scratchy, 90, 247),
    "Tomte": GlitchClass(draw_tomte, 61, 42),
    "Violin_Mode": GlitchClass(draw_violin_mode, 141, 271),
    "Wandering_Line": GlitchClass(draw_wandering_line, 42, 0),
    "Whistle": GlitchClass(draw_whistle, 2, 297),
}
