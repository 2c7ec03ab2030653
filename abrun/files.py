"""Reading and validating the files that users write, and writing files atomically."""

import os
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from abrun.errors import UsageError, nearest

ModelT = TypeVar("ModelT", bound=BaseModel)
MAX_CONFIG_BYTES = 5_000_000


def read_text(path: Path, limit: int | None = None) -> str:
    try:
        if limit is not None and path.stat().st_size > limit:
            raise UsageError(f"{path} is larger than the limit of {limit:,} bytes.")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UsageError(f"Can't read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path, MAX_CONFIG_BYTES))
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}.") from None
    except RecursionError:
        raise UsageError(f"{path} is nested too deeply.") from None


def cache_folder() -> Path:
    """Where downloads are kept."""
    import platformdirs

    return Path(
        os.environ.get("ABRUN_CACHE") or platformdirs.user_cache_dir("abrun", appauthor=False)
    ).expanduser()


def write_atomically(path: Path, content: bytes) -> None:
    """Write atomically, so that a reader or a crash never meets half a file."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def validated(model: type[ModelT], data: object, source: object) -> ModelT:
    """`data` as `model`, or a UsageError that names `source` and each wrong key."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        raise UsageError(f"{source}: {describe_invalid(model, error)}") from None


def describe_invalid(model: type[BaseModel], error: ValidationError) -> str:
    problems = []
    for problem in error.errors(include_url=False)[:5]:
        where = ".".join(map(str, problem["loc"]))
        if problem["type"] == "extra_forbidden":
            hint = nearest(str(problem["loc"][-1]), _sibling_keys(model, problem["loc"]))
            problems.append(f"unknown key '{where}'. {hint}")
        else:
            message = problem["msg"].removeprefix("Value error, ").rstrip(".")
            problems.append(f"{where}: {message}." if where else f"{message}.")
    return " ".join(problems)


def _sibling_keys(model: type[BaseModel], location: tuple[int | str, ...]) -> list[str]:
    """The keys that are allowed in the table that holds `location`."""
    for part in location[:-1]:
        if field := model.model_fields.get(str(part)):
            model = next(_models_in(field.annotation), model)
    return [field.alias or name for name, field in model.model_fields.items()]


def _models_in(annotation: object) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)


def lowered(value: object) -> object:
    """Lets a user type one of a field's fixed choices in any letter case."""
    return value.strip().lower() if isinstance(value, str) else value
