# The protocol of Jarrett et al., which their other environments extend.
data:
  name: high_energy
policies:
  - human
  - random
  - supervised
  - cost_sensitive
  - thompson
  - full_thompson
  - epsilon_greedy
  - epsilon_request
  - pessimistic
  - bayesian_active
  - matched_decay
  - umpire
  - umpire_plus
mediation:
  posterior: gp
  rounds: 2000
  alpha: 0.5
