"""The LightningModules and what they need: optimisation, the mini-batch filter and gathering across processes."""
