"""Draw the README's picture. Run it from the root of the repository."""

import maxpost as mp

fit = mp.fit("sex ~ scale(body_mass_g) + species", "examples/penguins.csv", prior=mp.Normal(0, 4))
fit.plot().savefig("docs/images/penguins.png", dpi=90)
