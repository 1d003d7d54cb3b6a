"""Costs, the rule, routers, thresholds and evaluation: arrays in, decisions and figures out."""
