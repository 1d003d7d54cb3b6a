"""Online decision mediation (Jarrett, Hüyük and van der Schaar, 2022).

A posterior gives samples and takes labels. A policy maps what they say to an action. One `Mediator` joins the two, and
the callback, the simulations and live use all go through it.
"""
