"""Record a PPO agent's states and actions in LunarLander, for `triage mediate --config lunar_lander`.

Needs the `lander` extra.
"""

from argparse import ArgumentParser
from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path
from typing import Any

import gymnasium
import pandas as pd
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

from datamodules.sources.environments import LANDER_FEATURES
from triage.serving.csv_output import write_csv

ENVIRONMENT = "LunarLander-v3"


def train(steps: int, seed: int) -> PPO:
    """Under the settings that RL Baselines3 Zoo lists for this environment."""
    copies = make_vec_env(ENVIRONMENT, n_envs=16, seed=seed)
    settings: dict[str, Any] = {"n_steps": 1024, "n_epochs": 4, "gamma": 0.999, "gae_lambda": 0.98, "ent_coef": 0.01}
    return PPO("MlpPolicy", copies, seed=seed, device="cpu", **settings).learn(steps)


def play(agent: PPO, seed: int) -> Iterator[dict[str, float]]:
    environment = gymnasium.make(ENVIRONMENT)
    for episode in count():
        state, _ = environment.reset(seed=seed + episode)
        for step in count():
            action = int(agent.predict(state, deterministic=True)[0])
            seen = dict(zip(LANDER_FEATURES, state.tolist(), strict=True))
            state, reward, has_ended, is_cut_off, _ = environment.step(action)
            yield {"episode": episode, "step": step, **seen, "action": action, "reward": float(reward)}
            if has_ended or is_cut_off:
                break


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("rollouts.csv"))
    parser.add_argument("--agent", type=Path, help="A saved PPO agent that you trust. Default: train one.")
    parser.add_argument("--steps", type=int, default=1_000_000, help="To train for.")
    parser.add_argument("--states", type=int, default=20_000, help="To record.")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if arguments.out.exists():
        parser.error(f"{arguments.out} already exists")
    agent = PPO.load(arguments.agent, device="cpu") if arguments.agent else train(arguments.steps, arguments.seed)
    frame = pd.DataFrame(islice(play(agent, arguments.seed), arguments.states))
    write_csv(frame, arguments.out)
    print(f"Wrote {len(frame):,} states. Mean return: {frame.groupby('episode')['reward'].sum().mean():.0f}.")


if __name__ == "__main__":
    main()
