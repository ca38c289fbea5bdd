"""Did streptomycin help against tuberculosis? A small trial in which maximum likelihood has no answer."""

import numpy as np

import maxpost as mp

trial = {
    "arm": ["control"] * 3 + ["streptomycin"] * 3,
    "condition": ["good", "fair", "poor"] * 2,
    "improved": [8, 9, 0, 8, 14, 16],
    "patients": [8, 20, 24, 8, 17, 30],
}
formula = "improved ~ arm + condition"

# All 16 patients who began in good condition improved, so their odds would be infinite.
try:
    mp.fit(formula, trial, family="binomial", trials="patients")
except mp.NoEstimateError as error:
    print(error, end="\n\n")
    separating = error.columns

fit = mp.fit(formula, trial, family="binomial", trials="patients", prior="jeffreys")
print(fit)

# Near separation the likelihood is skewed, and profile limits follow it.
odds_ratios = np.exp(fit.interval(method="profile").assign(estimate=fit.params)).drop("Intercept")
print(f"\nOdds ratios\n{odds_ratios.round(2)}")
