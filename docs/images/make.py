"""Draw the README's picture. Run it from the root of the repository."""

import maxpost as mp

fit = mp.fit("body_mass_g ~ s(flipper_length_mm) + sex", "examples/penguins.csv")
fit.plot("flipper_length_mm", by="sex").savefig("docs/images/penguins.png", dpi=90)
