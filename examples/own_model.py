"""Bring your own model: its probabilities on items that it did not train on are enough."""

from simulated import claims

import triage

old, new = claims(4000), claims(2000, seed=1)
system = triage.TriageClassifier(budget=0.2).fit(old.filter(like="p_"), old["truth"], old.filter(like="reviewer_"))
print(system.predict(new.filter(like="p_")).head())

figures = system.evaluate(new.filter(like="p_"), new["truth"], new.filter(like="reviewer_"))
print(
    "Error: {model_error:.3f} alone, and {system_error:.3f} with {reviews_per_item:.0%} reviewed.".format_map(figures)
)

system.calibrate(target_error=0.1)
print(f"A budget of {system.budget:.2f} keeps the error under 0.1 with 95% confidence.")
