"""Which column of a table is what."""

from datamodules.config import DataConfig
from datamodules.errors import InputError
from datamodules.files.table import Table


def named_columns(config: DataConfig) -> dict[str, list[str]]:
    """For each role, the names or patterns that the settings give."""
    single = {"id": config.id, "truth": config.label, "image": config.image, "reviewer": config.reviewer}
    single |= {"split": config.split, "group": config.group, "time": config.time, "propensity": config.propensity}
    several = {"decision": config.human, "votes": config.votes, "text": config.text}
    several |= {"probability": config.probabilities, "feature": config.features}
    return {role: [name] if name else [] for role, name in single.items()} | several


def check_roles(config: DataConfig) -> None:
    if sum(map(bool, (config.text, config.image, config.probabilities))) > 1:
        raise InputError("Pass only one of --data.text, --data.image and --data.probabilities.")
    if len(config.text) > 2:
        raise InputError("--data.text takes one column or a pair.")
    sources = bool(config.human) + bool(config.votes) + (config.annotations is not None)
    if sources > 1:
        raise InputError("Pass only one of --data.human, --data.votes and --data.annotations.")
    if config.task == "regression" and (config.votes or config.probabilities):
        raise InputError(f"--data.{'votes' if config.votes else 'probabilities'} needs classes, and not regression.")
    if config.reviewer and len(config.human) != 1 and not config.votes:
        raise InputError("--data.reviewer goes with a single --data.human column.")
    if config.split and config.time:
        raise InputError("Pass only one of --data.split and --data.time.")


def find_roles(table: Table, config: DataConfig) -> dict[str, list[str]]:
    """For each role, its columns as the table spells them."""
    if not (config.label or config.human or config.votes or config.annotations is not None):
        raise InputError("Pass --data.label, and one of --data.human, --data.votes and --data.annotations.")
    roles = {role: table.find_all(names) for role, names in named_columns(config).items()}
    ignored = set(table.find_all(config.ignore))
    roles["feature"] = [column for column in roles["feature"] if column not in ignored]
    humans = {*roles["decision"], *roles["votes"]}
    if both := humans.intersection(roles["truth"]):
        raise InputError(
            f"Column {min(both)!r} is both the truth and a human's decision, which makes the human perfect."
        )
    inputs = [column for role in ("text", "image", "probability", "feature") for column in roles[role]]
    if leaked := humans.union(roles["truth"]).intersection(inputs):
        raise InputError(f"Column {min(leaked)!r} holds a label or a human's decision, so it cannot be an input.")
    return roles
