"""The comb against the spectra that it stands for."""

import numpy as np
import pytest
from scipy.special import gamma

from symssm.support.comb import ACCURACY, Comb

COMB, FREQUENCIES = Comb.covering(0.01, 500.0), np.geomspace(2 * np.pi / 500, 0.5 / 0.01, 200)


def spectra(weights):
    lorentzians = 2 * COMB.rates[:, None] / (COMB.rates[:, None] ** 2 + FREQUENCIES**2)
    return weights.white[:, None] + weights.variances @ lorentzians


@pytest.mark.parametrize("hurst", [0.01, 0.2, 0.5, 0.51, 0.8, 0.99])
def test_fractional_noise_has_its_spectrum_and_derivatives(hurst):
    def exact(h):
        return gamma(2 * h + 1) * np.sin(np.pi * h) * FREQUENCIES ** (1 - 2 * h)

    found, (down, here, up) = spectra(COMB.fractional(hurst)), (exact(hurst + h) for h in (-1e-5, 0, 1e-5))
    assert abs(found[0] / here - 1).max() < 3 * ACCURACY
    assert (abs(found[1] - (up - down) / 2e-5) / here).max() < 0.02
    ahead, behind = (spectra(COMB.fractional(hurst + h)) for h in (1e-4, -1e-4))
    assert (abs(found[1:] - (ahead - behind)[:2] / 2e-4) / here).max() < 1e-2


@pytest.mark.parametrize("hurst", [0.01, 0.2, 0.8, 0.99])
def test_increments_have_their_variance(hurst):
    white, variances = (each[0] for each in COMB.fractional(hurst))
    lags, rates = np.geomspace(0.01, 500, 50), COMB.rates[1:, None]
    found = variances[1:] @ (2 * (rates * lags + np.expm1(-rates * lags)) / rates**2)
    assert found + white * lags + variances[0] * lags**2 == pytest.approx(lags ** (2 * hurst), rel=ACCURACY)


def test_flicker_noise_has_its_spectrum():
    assert abs(spectra(COMB.flicker())[0] * FREQUENCIES - 1).max() < 3 * ACCURACY


def test_a_wider_comb_keeps_the_grid():
    wider = COMB.widened(0.001, 1e4)
    assert COMB.widened(0.01, 500.0) == COMB and np.isin(COMB.rates[:-1], wider.rates).all()
