"""How fast does the carbon dioxide over Mauna Loa grow? A curve whose noise persists from year to year."""

import numpy as np
from statsmodels.datasets import co2

import maxpost as mp

weekly = co2.load_pandas().data["co2"]["1965":"2001"]
ppm = weekly.groupby(weekly.index.year).mean()
years = ppm.index.to_numpy() - 1965


def curve(base, excess, rate):
    return base + excess * np.exp(rate * years)


independent = mp.fuse(ppm, curve, start={"base": 280, "excess": 40, "rate": 0.02})

# The residuals come in runs. Estimate their persistence, and let the covariance fall off by it each year.
residuals = np.asarray(independent.residuals)
persistence = np.corrcoef(residuals[1:], residuals[:-1])[0, 1]
covariance = independent.noise**2 * persistence ** np.abs(np.subtract.outer(years, years))

fit = mp.fuse(ppm, curve, covariance, start=dict(independent.params))
print(fit)

widening = fit.se["rate"] / independent.se["rate"]
print(f"\nWith a persistence of {persistence:.2f}, the error of the rate is {widening:.1f} times as large.")
