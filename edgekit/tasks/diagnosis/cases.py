"""Reading patients' cases from JSON."""

from codecs import BOM_UTF8
from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Literal

from pydantic import StrictBool, TypeAdapter, ValidationError

from edgekit.bundle.record import Record, first_problem
from edgekit.errors import DataError


class Case(Record):
    """Each symptom is present (true) or denied (false)."""

    disease: str | None = None
    explicit: Mapping[str, StrictBool]
    """What the patient volunteers."""
    implicit: Mapping[str, StrictBool] = {}
    """What the patient tells only when asked."""

    def opened(self) -> "Case":
        """A patient who volunteers nothing opens with the first implicit symptom. None is told twice."""
        explicit = self.explicit or dict(list(self.implicit.items())[:1])
        implicit = {name: state for name, state in self.implicit.items() if name not in explicit}
        if len(implicit) == len(self.implicit):
            return self
        return Case(disease=self.disease, explicit=explicit, implicit=implicit)


@dataclass(frozen=True)
class Cases:
    cases: tuple[Case, ...]
    diseases: tuple[str, ...]
    symptoms: tuple[str, ...]
    """Names that a model should know even if no case has them."""


class _SplitFile(Record):
    diseases: tuple[str, ...] = ()
    symptoms: tuple[str, ...] = ()
    train: tuple[Case, ...] = ()
    test: tuple[Case, ...] = ()


def read_cases(path: str | PathLike[str], split: Literal["train", "test"], *, labelled: bool = True) -> Cases:
    """The file is a list of cases, or an object that has one under `split`."""
    try:
        text = Path(path).read_bytes().removeprefix(BOM_UTF8)
        if text.lstrip().startswith(b"["):
            file, cases = _SplitFile(), TypeAdapter(tuple[Case, ...]).validate_json(text)
        else:
            file = _SplitFile.model_validate_json(text)
            cases = getattr(file, split)
    except OSError as error:
        raise DataError(f"cannot read {path}: {error.strerror}; give a JSON file of cases") from error
    except ValidationError as error:
        raise DataError(
            f"{path} is not a JSON file of cases ({first_problem(error)}); a case is "
            '{"disease": NAME, "explicit": {SYMPTOM: true}, "implicit": {SYMPTOM: false}}'
        ) from error
    if not cases:
        raise DataError(f'{path} has no cases to use; give a list of them, by itself or under "{split}"')
    for index, case in enumerate(cases if labelled else ()):
        if not case.disease:
            raise DataError(f'case {index} of {path} has no "disease"; give every case its diagnosis')
    return Cases(tuple(case.opened() for case in cases), file.diseases, file.symptoms)
