"""The `data` section of a config. Importing it is cheap, so that `--help` stays quick."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    NonNegativeFloat,
    PlainSerializer,
    PositiveInt,
    ValidationError,
)

from datamodules.errors import InputError, suggest

InputKind = Literal["text", "image", "features", "probabilities", "tensor"]


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _existing(source: Any) -> Any:
    if not isinstance(source, str | Path):
        return source
    if str(source).startswith("<"):
        raise ValueError(f"that run's data was a {source} in memory, so pass it again")
    if not Path(source).expanduser().exists():
        raise ValueError(f"{source} does not exist")
    return Path(source).expanduser().absolute()


def _described(source: Any) -> str | None:
    """Data in memory is only named, so that no row reaches `config.yaml` or W&B."""
    return None if source is None else str(source) if isinstance(source, Path) else f"<{type(source).__name__}>"


Source = Annotated[Any, AfterValidator(_existing), PlainSerializer(_described, when_used="json")]
OneOrMore = BeforeValidator(_listed)
Columns = Annotated[list[str], OneOrMore]


class Section(BaseModel):
    """Validated settings whose attribute docstrings become `--help`."""

    model_config = ConfigDict(
        extra="forbid",
        use_attribute_docstrings=True,
        coerce_numbers_to_str=True,
        allow_inf_nan=False,
        frozen=True,
        defer_build=True,
    )


class DataConfig(Section):
    """Which data set to read and, for your own table, what its columns mean."""

    name: Literal[
        "table",
        "demo",
        "synthetic",
        "hatespeech",
        "galaxy_zoo",
        "gauss_sine",
        "high_energy",
        "motion_capture",
        "lunar_lander",
        "alzheimers",
        "cystic_fibrosis",
    ] = "table"
    """The reader; presets set it."""
    path: Source = None
    """The data set's file or folder. From Python also a DataFrame, a Dataset or a LightningDataModule."""
    id: str | None = None
    """Column of item ids. Default: a column named `id`, else the item's position from 0."""
    label: str | None = None
    """Column of true labels. Default: the humans' majority."""
    text: Columns = []
    """One text column, or a pair."""
    image: str | None = None
    """Column of image paths, relative to the table."""
    image_pattern: str = "{}"
    """Turns a cell of the image column into a path, such as `photos/{}.jpg`."""
    features: Columns = []
    """Numbers, categories and dates. Default: beside texts, images or probabilities none, and else every column that
    has no other role, except serial ids and dates."""
    ignore: Columns = []
    """Columns to leave out of the default features."""
    probabilities: Columns = []
    """Columns of your own model's probabilities, one per class, such as 'p_*'. Then no network is trained."""
    categorical: Columns = []
    """Features to treat as categories although they look like numbers."""
    human: Columns = []
    """Columns of human decisions, one per reviewer. Patterns such as 'rater_*' work."""
    votes: Columns = []
    """Columns of vote counts or shares, one per class."""
    annotations: Source = None
    """A long file with one decision per row."""
    annotation_columns: Columns = []
    """Its item, reviewer and label columns; without a header, their numbers from 1. Default: the first three."""
    question: str | None = None
    """Which task of a Zooniverse export, or `from_name` of Label Studio's, holds the decision."""
    skip_unknown_items: bool = False
    """Pass over annotations of items that the table lacks, in place of refusing them."""
    abstain: Columns = []
    """Answers that name no class, and count as a miss. Default: 'cannot tell' and its like, where never the truth."""
    classes: Columns = []
    """The classes, in order. Default: those in the data."""
    reviewer: str | None = None
    """Column that names who made the decision in a single `human` column."""
    split: str | None = None
    """Column that holds train, validation or test. Default: 60/20/20 by seed."""
    split_names: Columns = []
    """What that column's other values mean, such as PublicTest=validation PrivateTest=test."""
    time: str | None = None
    """Column of dates or numbers. The earliest items train, and the latest test."""
    group: str | None = None
    """Column, such as patient or author, whose items stay in one split."""
    propensity: str | None = None
    """In a log, the column of each item's chance of review. Default: the one that `predict --audit` writes."""
    task: Literal["classification", "regression"] | None = None
    """Default: regression if the labels are many different fractional numbers."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark, needed only where a number such as 1,234 could mean either."""
    size: PositiveInt | None = None
    """Number of items in a generated data set."""
    noise: NonNegativeFloat = 0.0
    """Standard deviation of the expert's noise in gauss_sine."""

    rules: Literal[1, 2] = 2
    """1 reads and splits a table as version 0.1 did, which its checkpoints need."""

    @property
    def kind(self) -> InputKind:
        if self.probabilities:
            return "probabilities"
        if self.name == "hatespeech" or self.text:
            return "text"
        return "image" if self.name == "galaxy_zoo" or self.image else "features"

    def with_defaults(self, **settings: Any) -> "DataConfig":
        """A copy in which `settings` fill whatever the user left open."""
        left_open = {key for key in settings if getattr(self, key) in (None, [], type(self).model_fields[key].default)}
        return self.model_copy(update={key: settings[key] for key in left_open})


def validate[Model: BaseModel](model: type[Model], values: Any, section: str = "") -> Model:
    try:
        return model.model_validate(values)
    except ValidationError as error:
        problem = error.errors()[0]
        option = ".".join(filter(None, [section, *(part for part in problem["loc"] if isinstance(part, str))]))
        if problem["type"] == "extra_forbidden":
            known = [".".join(filter(None, [section, name])) for name in options(model)]
            raise InputError(f"Unknown setting {option!r}. {suggest(option, known)}") from None
        if problem["type"] == "value_error":
            raise InputError(f"--{option}: {problem['ctx']['error']}.") from None
        raise InputError(f"--{option} is {problem['input']!r}. {problem['msg']}.") from None


def options(model: type[BaseModel]) -> dict[str, Any]:
    """Each dotted option's pydantic field."""
    found: dict[str, Any] = {}
    for name, field in model.model_fields.items():
        kinds = getattr(field.annotation, "__args__", [field.annotation])
        if sections := [kind for kind in kinds if isinstance(kind, type) and issubclass(kind, BaseModel)]:
            found |= {f"{name}.{inner}": value for inner, value in options(sections[0]).items()}
        else:
            found[name] = field
    return found
