"""The families of counts, shares and heavy tails in mpmath, from their textbook forms."""

import mpmath as mp


def expit(x):
    return 1 / (1 + mp.exp(-mp.mpf(x)))


def negative_binomial_1(y, location, dispersion):
    phi = mp.exp(dispersion)
    size = mp.exp(location) / phi
    return mp.rf(size, y) / mp.factorial(y) * (phi / (1 + phi)) ** y / (1 + phi) ** size


def binomial(y, location, trials):
    return mp.binomial(trials, y) * expit(location) ** y * expit(-location) ** (trials - y)


def shapes(location, dispersion):
    return expit(location) / mp.exp(dispersion), expit(-location) / mp.exp(dispersion)


def beta_binomial(y, location, dispersion, trials):
    a, b = shapes(location, dispersion)
    return mp.binomial(trials, y) * mp.beta(y + a, trials - y + b) / mp.beta(a, b)


def com_poisson(log_rate, nu, beyond=0):
    """Return the masses for a Poisson's rate, until they are 1e-40 of the one at ``beyond``."""
    terms, rate = [mp.mpf(1)], mp.exp(log_rate)
    floor = max(beyond, rate, 2) + 1
    while len(terms) <= floor or terms[-1] > terms[int(floor)] * mp.mpf(10) ** -40:
        terms.append(terms[-1] * (rate / len(terms)) ** nu)
    total = mp.fsum(terms)
    return [term / total for term in terms]


def generalized_gamma(location, sigma, tail):
    """Return Stacy's scale, power and shape: (Y / scale)^power is a standard Gamma."""
    shape, power = (mp.mpf(sigma) / tail) ** 2, tail / mp.mpf(sigma) ** 2
    return mp.exp(location + mp.loggamma(shape) - mp.loggamma(shape + 1 / power)), power, shape


def moment(masses, order, start=0):
    return mp.fsum(mass * y**order for y, mass in enumerate(masses) if y >= start)
