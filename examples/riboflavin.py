"""Which of 4,088 genes predict riboflavin production in 71 samples? The lasso and SCAD.

The data is published as riboflavin in the R package hdi, on CRAN. Save it as CSV, with the
response in a column named y and a column for each gene.
"""

import pandas as pd
from _common import finish, new_axes, read_options
from riata import CV, SCAD, Lasso

options = read_options(__doc__, needs_data=True)
samples = pd.read_csv(options.data)
sizes = []
for seed in range(1 if options.quick else 10):
    models = {
        "lasso, 1se": Lasso(CV(5, rule="1se", random_state=seed)),
        "lasso, min": Lasso(CV(5, random_state=seed)),
        "SCAD, min": SCAD(CV(5, random_state=seed)),
    }
    sizes.append({name: len(model.fit(samples, "y").selected_) for name, model in models.items()})
print("Genes selected, over the draws of the folds")
print(pd.DataFrame(sizes).agg(["median", "min", "max"]))

*curves, bars = new_axes(3)
for ax, name in zip(curves, ("lasso, min", "SCAD, min"), strict=True):
    models[name].cv_.plot(ax=ax).set_title(type(models[name]).__name__)
genes = samples.columns.drop("y")
coefs = pd.DataFrame({name: abs(model.coef_) for name, model in models.items()}, genes)
print("The largest absolute coefficients, in the last draw")
print(coefs.nlargest(8, "lasso, min").round(2))
for (name, own), marker in zip(coefs.reset_index(drop=True).items(), "sox", strict=True):
    bars.plot(own[own > 0], marker, fillstyle="none", label=name)
bars.set(xlabel="gene", ylabel="absolute coefficient")
bars.legend()
finish(options)
