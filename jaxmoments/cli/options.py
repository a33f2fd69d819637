"""Options that commands share. Each field of `Source` and of `Outputs` is an option of the command line."""

import dataclasses
import functools
import re
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, BadParameter, Option

from .report import format_list

Seed = Annotated[int, Option(min=0, max=2**32 - 1, metavar="N", help="For the random starts.")]
_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


class InputError(ValueError):
    """An invalid or ambiguous input file. The command prefixes the message with the file's name."""


def parse_count_or_auto(text: str) -> int | Literal["auto"]:
    if text.lower() != "auto" and not (text.isdecimal() and int(text) > 0):
        raise BadParameter(f"{text!r} is neither a positive integer nor auto.")
    return int(text) if text.isdecimal() else "auto"


def _parse_delimiter(text: str) -> str:
    delimiter = _DELIMITER_NAMES.get(text.lower(), text)
    if len(delimiter) != 1 or delimiter in '"\r\n.+-' or delimiter.isalnum():
        raise BadParameter(f"{text!r} cannot separate columns. Pass a character such as ';', or tab or space.")
    return delimiter


def find_columns(names: list[str], selector: str) -> list[int]:
    """Return the indices into `names` for a name, a number, a range such as `2-5`, or a list of these."""
    *keys, key = (re.sub(r"[\s_]", "", name.casefold()) for name in [*names, selector])
    named = [j for j, name in enumerate(names) if name and (name == selector if selector in names else keys[j] == key)]
    match = re.fullmatch(r"#?([1-9]\d{0,8})(-(\d{1,9})?)?", key)
    span = range(int(match[1]) - 1, int((match[3] or len(names)) if match[2] else match[1])) if match else range(0)
    numbered = list(span) if span.stop <= len(names) else []
    if len(named) > 1 or (named and numbered and named != numbered):
        raise InputError(f"{selector!r} matches several columns. Pass a number, such as '#{named[0] + 1}'.")
    if named or numbered or "," in selector:
        return named or numbered or [j for part in selector.split(",") for j in find_columns(names, part.strip())]
    raise InputError(f"There is no column {selector!r}. {list_columns(names)}")


def list_columns(names: list[str]) -> str:
    return f"The columns are {format_list([f'{j} {name!r}' if name else j for j, name in enumerate(names, 1)])}."


@dataclasses.dataclass(frozen=True)
class Source:
    """An input file and the options for reading it. `notes` collects what was read and skipped."""

    file: Annotated[Path, Argument(metavar="FILE", help="Text, .npy, .npz or a workbook. - is standard input.")]
    columns: Annotated[
        list[str] | None,
        Option("--column", "--columns", "-c", metavar="COLUMNS", help="Names, numbers from 1, or ranges such as 2-5."),
    ] = None
    header: Annotated[int | None, Option(min=0, metavar="ROW", help="The row of column names, or 0 for none.")] = None
    footer: Annotated[int | None, Option(min=0, metavar="ROWS", help="Last rows to skip. 0: all are data.")] = None
    delimiter: Annotated[
        str | None, Option(parser=_parse_delimiter, metavar="MARK", help="Between columns: a character, tab or space.")
    ] = None
    decimal: Annotated[Literal[".", ","] | None, Option(help="The decimal mark. The other may group thousands.")] = None
    sheet: Annotated[str | None, Option(metavar="NAME", help="The sheet of a workbook, or array of an .npz.")] = None
    notes: list[str] = dataclasses.field(default_factory=list, init=False)

    @property
    def name(self) -> str:
        return "standard input" if str(self.file) == "-" else str(self.file)

    @property
    def suffix(self) -> str:
        return Path(self.file.name.lower().removesuffix(".gz")).suffix

    @property
    def is_array(self) -> bool:
        return self.suffix in (".npy", ".npz")

    @property
    def is_workbook(self) -> bool:
        return self.suffix in (".xlsx", ".xlsm", ".xls", ".ods")

    @functools.cached_property
    def data(self) -> bytes:
        return sys.stdin.buffer.read() if str(self.file) == "-" else self.file.read_bytes()

    def select_sheet(self, names: list[str]) -> str:
        """Return the one of `names` that `--sheet` gives, or else the only one."""
        matches = [name for name in names if name.casefold() == (self.sheet or name).casefold()]
        if len(matches) != 1 and self.sheet not in names:
            raise InputError(f"Pass --sheet with one of {', '.join(map(repr, names))}." if names else "It has no data.")
        self.notes.append(f"The data are in {(name := self.sheet if self.sheet in names else matches[0])!r}.")
        return name

    def note_skipped_rows(self, rows: Any) -> None:
        if len(rows):
            self.notes.append(f"Rows skipped as a title, header, comment or empty: {format_list(rows.tolist())}.")


@dataclasses.dataclass(frozen=True)
class Outputs:
    json: Annotated[bool, Option("--json", help="Print JSON instead of the table.")] = False
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="Also save as .csv, .tsv, .json, .npy or .npz.")
    ] = None
    plot: Annotated[Path | None, Option(metavar="FILE", help="Save a figure as .png, .pdf or .svg.")] = None
