"""Draw positive Conway-Maxwell-Poisson counts, by rejection under a flat top and two tails."""

import math

import numpy as np

from zeromass.distributions.kernel.com_poisson import log_term
from zeromass.distributions.kernel.compiler import Floats, cached


@cached
def draw_positive(rng: np.random.Generator, log_rates: Floats, powers: Floats) -> Floats:
    """Return a count for each Poisson's log rate and power. Any log-concave mass would allow it."""
    counts = np.empty(log_rates.size)
    for i in range(counts.size):
        log_rate, nu = log_rates[i], powers[i]
        top = max(1.0, math.floor(math.exp(log_rate)))
        decay, peak = nu * (math.log(top + 1) - log_rate), log_term(top, log_rate, nu)
        width = math.floor(min(math.sqrt((top + 1) / nu), 1 / decay)) + 1
        low, high = max(top - width, 0.0), top + width
        at_low, at_high = log_term(low, log_rate, nu) - peak, log_term(high, log_rate, nu) - peak
        # Each tail falls at least as fast as it does at its first count.
        up, down = nu * (math.log(high + 1) - log_rate), nu * (log_rate - math.log(max(low, 1.0)))
        above = math.exp(at_high) / -math.expm1(-up)
        below = math.exp(at_low) / -math.expm1(-down) if low > 0 else 0.0
        while True:
            place, steps = rng.random() * (high - low - 1 + above + below), rng.exponential()
            if place < above:
                steps = math.floor(steps / up)
                count, bound = high + steps, at_high - steps * up
            elif place < above + below:
                steps = math.floor(steps / down)
                count, bound = low - steps, at_low - steps * down
            else:
                count, bound = low + 1 + math.floor(place - above - below), 0.0
            if count > 0 and not log_term(count, log_rate, nu) - peak - bound < -rng.exponential():
                counts[i] = count
                break
    return counts
