"""How long did patients live after a heart transplant? A third were still alive when the study ended."""

from statsmodels.datasets import heart

import maxpost as mp

patients = heart.load_pandas().data
days = mp.Censored.right(patients["survival"], observed=patients["censors"] == 1)

ranking = mp.rank_distributions(days)
print(ranking.head(4).round(3), end="\n\n")

fit = mp.fit_distribution(days, ranking.index[0])
print(fit)

one_year = fit.survival(365)
print(f"\nShare alive after a year\n{one_year.round(2)}")

# Taking the last day that a patient was seen as the day of death makes lives look too short.
naive = mp.fit_distribution(patients["survival"], ranking.index[0]).survival(365)
print(f"\nThe same, with the censoring ignored\n{naive.round(2)}")
