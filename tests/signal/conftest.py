import h5py
import numpy as np
import pytest

QUALITY_FLAGS = ["DATA", "CBC_CAT1", "CBC_CAT2", "CBC_CAT3", "BURST_CAT1", "BURST_CAT2"]
INJECTION_FLAGS = ["NO_CBC_HW_INJ", "NO_BURST_HW_INJ", "NO_DETCHAR_HW_INJ", "NO_CW_HW_INJ"]


@pytest.fixture(scope="session")
def make_strain():
    """Return a function that simulates unit white noise with a sine-Gaussian at each offset."""

    def make(seconds, offsets=(), *, rate=512, frequency=80, q=6, snr=20):
        time = np.arange(round(seconds * rate)) / rate
        strain = np.random.default_rng(0).normal(size=len(time))
        for offset in offsets:
            phase = 2 * np.pi * frequency * (time - offset)
            burst = np.exp(-((phase / q) ** 2)) * np.cos(phase)
            strain += snr * burst / np.linalg.norm(burst)
        return strain

    return make


@pytest.fixture(scope="session")
def write_gwosc():
    """Return a function that writes a GWOSC file. ``failed`` maps a flag to its failing seconds."""

    def write(path, strain, start, *, rate=512, detector="H1", failed=None):
        with h5py.File(path, "w") as file:
            file["meta/Detector"] = detector
            file["strain/Strain"] = strain
            file["strain/Strain"].attrs.update(Xspacing=1 / rate, Xstart=start)
            for prefix, flags in ("simple/DQ", QUALITY_FLAGS), ("injections/Inj", INJECTION_FLAGS):
                mask = np.full(int(len(strain) // rate), 2 ** len(flags) - 1, np.uint32)
                for bit, flag in enumerate(flags):
                    mask[(failed or {}).get(flag, [])] -= 1 << bit
                file[f"quality/{prefix}mask"] = mask
                file[f"quality/{prefix}Shortnames"] = np.array(flags, "S")
        return path

    return write
